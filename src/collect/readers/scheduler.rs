//! The schedulers that place threads by rules of their own: one in BPF, and cache-aware scheduling.

use crate::sample::ThreadPlacer;
use crate::sysfs::SysFs;

const CACHE_AWARE_DIR: &str = "sys/kernel/debug/sched/llc_balancing";

pub fn read(sysfs: &SysFs) -> Option<ThreadPlacer> {
    if sysfs.text("sys/kernel/sched_ext/state").as_deref() == Some("enabled") {
        return Some(ThreadPlacer::Bpf(sysfs.text("sys/kernel/sched_ext/root/ops").unwrap_or_default().into()));
    }
    let setting = |name| sysfs.text(&format!("{CACHE_AWARE_DIR}/{name}"));
    match setting("enabled").as_deref() {
        Some("0" | "N") => None,
        Some(_) => (setting("aggr_tolerance").as_deref() != Some("0")).then_some(ThreadPlacer::CacheAware),
        None => is_cache_aware_built_in(sysfs).then_some(ThreadPlacer::CacheAwareByDefault),
    }
}

/// Its switch needs root and debugfs. It came with Linux 7.2, so the configuration of older kernels is not read.
fn is_cache_aware_built_in(sysfs: &SysFs) -> bool {
    let is_recent = |release: &String| release.split('.').next().and_then(|major| major.parse::<u32>().ok()) >= Some(7);
    let release = sysfs.text("proc/sys/kernel/osrelease").filter(is_recent);
    let config = release.and_then(|release| sysfs.text(&format!("boot/config-{release}")));
    config.is_some_and(|config| config.lines().any(|line| line == "CONFIG_SCHED_CACHE=y"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bpf_scheduler_comes_first_and_the_switch_before_the_configuration() {
        let of = |files: &[(&str, &str)]| {
            let built_in =
                [("proc/sys/kernel/osrelease", "7.2.1"), ("boot/config-7.2.1", "A=y\nCONFIG_SCHED_CACHE=y\n")];
            read(&SysFs::of(built_in.iter().chain(files).copied()))
        };
        let (switch, tolerance) =
            (&*format!("{CACHE_AWARE_DIR}/enabled"), &*format!("{CACHE_AWARE_DIR}/aggr_tolerance"));
        assert_eq!(of(&[("sys/kernel/sched_ext/state", "disabled\n")]), Some(ThreadPlacer::CacheAwareByDefault));
        assert_eq!(of(&[(switch, "1\n"), (tolerance, "1\n")]), Some(ThreadPlacer::CacheAware));
        assert_eq!([of(&[(switch, "0\n")]), of(&[(switch, "1\n"), (tolerance, "0\n")])], [None, None]);
        let bpf = [("sys/kernel/sched_ext/state", "enabled\n"), ("sys/kernel/sched_ext/root/ops", "lavd\n")];
        assert_eq!(of(&bpf), Some(ThreadPlacer::Bpf("lavd".into())));
    }
}
