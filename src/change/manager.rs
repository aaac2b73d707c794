//! The managers that may override a pin, and how to ask each for a lasting one.

use crate::ids::CpuSet;
use crate::sample::{Cgroup, vcpu_number};
use crate::text::shell_word;

/// `thread` is the name of the one thread that is pinned, if it is only one.
pub fn warning(cgroup: &Cgroup, thread: Option<&str>, cpus: &CpuSet) -> Option<String> {
    let names = || cgroup.path.split('/');
    if let Some(guest) = cgroup.libvirt_guest() {
        let vcpu = thread.and_then(vcpu_number).map_or_else(|| "VCPU".to_owned(), |number| number.to_string());
        let command = format!("virsh vcpupin {} {vcpu} {cpus} --live --config", shell_word(&guest));
        return Some(format!("libvirt resets this on restart. To keep it, run: {command}"));
    }
    if cgroup.path.contains("kubepods") {
        return Some(
            "kubelet may reset this. To keep it, use: a Guaranteed pod with whole CPUs, under cpuManagerPolicy: static"
                .into(),
        );
    }
    if names().any(|name| name.starts_with("job_")) {
        return Some(format!(
            "Slurm resets this for each step. To keep it, run: srun --cpu-bind=mask_cpu:0x{}",
            cpus.to_mask()
        ));
    }
    // A login session or a terminal's scope is never restarted, and nothing sets its CPUs.
    let unit = names().rfind(|name| name.ends_with(".service") || name.ends_with(".scope"))?;
    let is_managed = unit.ends_with(".service") || !(cgroup.path.starts_with("/user.slice") || unit == "init.scope");
    let scope = if names().any(|name| name.starts_with("user@")) { " --user" } else { "" };
    let command = format!("systemctl{scope} set-property {} AllowedCPUs={cpus}", shell_word(unit));
    is_managed.then(|| format!("systemd resets this on restart. To keep it, run: {command}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    #[test]
    fn each_manager_gets_its_own_lasting_form() {
        for (path, lasting) in [
            (
                "/system.slice/postgresql@15-main.service",
                Some("systemctl set-property postgresql@15-main.service AllowedCPUs=4-7"),
            ),
            ("/system.slice/a;b'.service", Some(r"systemctl set-property 'a;b'\''.service' AllowedCPUs=4-7")),
            (
                r"/machine.slice/machine-qemu\x2d3\x2dweb\x2d1.scope/libvirt/emulator",
                Some("virsh vcpupin web-1 2 4-7 --live --config"),
            ),
            ("/machine/qemu-3-web.libvirt-qemu/vcpu2", Some("virsh vcpupin web 2 4-7 --live --config")),
            ("/kubepods/pod1a/0f3", Some("a Guaranteed pod with whole CPUs, under cpuManagerPolicy: static")),
            ("/system.slice/slurmstepd.scope/job_4711/step_0", Some("srun --cpu-bind=mask_cpu:0xf0")),
            ("/user.slice/user-1000.slice/session-3.scope", None),
            ("/batch", None),
        ] {
            let warning = warning(&Cgroup { path: path.into(), ..Cgroup::default() }, Some("CPU 2/KVM"), &cpus("4-7"));
            assert_eq!(
                warning.as_deref().and_then(|text| text.split_once(": ")).map(|(_, command)| command),
                lasting,
                "{path}"
            );
        }
    }
}
