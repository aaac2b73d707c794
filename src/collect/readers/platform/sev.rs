//! Whether KVM can start encrypted guests, and how many more.

use crate::sample::SevSupport;
use crate::sysfs::SysFs;

/// None unless kvm_amd is loaded. The module clears each parameter that does not really work.
pub fn read(sysfs: &SysFs) -> Option<SevSupport> {
    let is_on = |name| Some(["Y", "1"].contains(&&*sysfs.text(&format!("sys/module/kvm_amd/parameters/{name}"))?));
    let count = |file: &str, resource: &str| {
        let text =
            ["sys/fs/cgroup", "sys/fs/cgroup/misc"].iter().find_map(|mount| sysfs.text(&format!("{mount}/{file}")))?;
        text.lines().find_map(|line| line.strip_prefix(resource)?.strip_prefix(' ')?.parse::<u32>().ok())
    };
    // Before Linux 6.5 the root cgroup has no `misc.current`, and its children have it only if they use the controller.
    let used = |resource| {
        let of_children = sysfs
            .list("sys/fs/cgroup")
            .into_iter()
            .filter_map(|child| count(&format!("{child}/misc.current"), resource));
        count("misc.current", resource).or_else(|| of_children.reduce(u32::saturating_add))
    };
    let left = |resource| Some(count("misc.capacity", resource)?.saturating_sub(used(resource)?));
    Some(SevSupport {
        sev: is_on("sev")?,
        sev_es: is_on("sev_es").unwrap_or(false),
        sev_snp: is_on("sev_snp").unwrap_or(false),
        sev_guests_left: left("sev"),
        sev_es_guests_left: left("sev_es"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_in_use_are_subtracted() {
        let files = [
            ("sys/module/kvm_amd/parameters/sev", "Y\n"),
            ("sys/module/kvm_amd/parameters/sev_es", "Y\n"),
            ("sys/module/kvm_amd/parameters/sev_snp", "N\n"),
            ("sys/fs/cgroup/misc.capacity", "sev_es 99\nsev 410\n"),
            ("sys/fs/cgroup/machine.slice/misc.current", "sev 3\nsev_es 99\n"),
        ];
        let expected = SevSupport {
            sev: true,
            sev_es: true,
            sev_snp: false,
            sev_guests_left: Some(407),
            sev_es_guests_left: Some(0),
        };
        assert_eq!(read(&SysFs::of(files)), Some(expected));
        assert_eq!(read(&SysFs::of(files[..4].to_vec())).unwrap().sev_guests_left, None, "the use is unknown");
        assert_eq!(read(&SysFs::of(files[3..].to_vec())), None);
    }
}
