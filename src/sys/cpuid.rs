//! The one fact that CPUID knows and older kernels do not publish.

/// How many low bits of an APIC id number the threads within a CCD (leaf 0x80000026, Zen 4 and later).
/// Every CPU of a machine gives the same answer.
#[cfg(target_arch = "x86_64")]
pub fn ccd_shift() -> Option<u8> {
    // The levels are core, CCX, CCD and socket. The limit guards against a hypervisor that reports endless levels.
    let mut levels = raw_cpuid::CpuId::new().get_extended_cpu_topology()?.take(8);
    levels.find(|level| level.level_type() == raw_cpuid::HierarchyLevelType::Die).map(|level| level.mask_width())
}

#[cfg(not(target_arch = "x86_64"))]
pub fn ccd_shift() -> Option<u8> {
    None
}
