//! What a cgroup's path and a kernel's release tell about systemd's units.

/// Those of the units that can hold processes.
pub const UNIT_SUFFIXES: [&str; 3] = [".service", ".scope", ".slice"];

/// The unit of the system's own systemd whose cgroup this is. Only slices are above such a unit, so one in a container or
/// of a user is not taken for it.
pub fn system_unit(cgroup: &str) -> Option<&str> {
    let (above, name) = cgroup.rsplit_once('/')?;
    let is_unit = UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    // Nomad makes cgroups with such names itself.
    let is_of_nomad = cgroup.starts_with("/nomad.slice");
    (is_unit && !is_of_nomad && above.split('/').skip(1).all(|slice| slice.ends_with(".slice"))).then_some(name)
}

/// Whether this kernel forgets the masks of threads when their cpuset changes, or is first switched on. Linux 6.2 ended that.
pub fn cpusets_reset_masks(release: &str) -> bool {
    kernel_version(release).is_some_and(|version| version < (6, 2))
}

/// The major and the minor number of a kernel's release.
pub fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|character: char| !character.is_ascii_digit()).map(str::parse::<u32>);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slices_are_above_a_unit_of_the_system() {
        assert_eq!(system_unit("/system.slice/system-db.slice/db@1.service"), Some("db@1.service"));
        assert_eq!(system_unit("/tenant.slice"), Some("tenant.slice"));
        for other in [
            "/",
            "/batch",
            "/nomad.slice/share.slice/1a.api.scope",
            "/lxc/101/ns/system.slice/db.service",
            "/machine.slice/systemd-nspawn@box.service/payload/system.slice/db.service",
            "/user.slice/user-1000.slice/user@1000.service/app.slice/db.service",
        ] {
            assert_eq!(system_unit(other), None, "{other}");
        }
    }

    #[test]
    fn masks_outlast_a_cpuset_from_linux_6_2() {
        let releases = ["5.14.0-70.el9", "6.1.0-40-amd64", "6.2.0", "6.12.57+deb12", "unknown"];
        assert_eq!(releases.map(cpusets_reset_masks), [true, true, false, false, false]);
    }
}
