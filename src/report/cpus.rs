//! Sets of CPUs, in the notations that other tools take.

use crate::ids::CpuSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CpuNotation {
    #[default]
    List,
    /// taskset's.
    Mask,
    /// `smp_affinity`'s.
    KernelMask,
    /// `OMP_PLACES`, with a place for each set.
    Omp,
}

/// A line for each set, or for OpenMP one line of all. A kernel mask has as many digits as `present` needs.
pub fn cpus(sets: &[CpuSet], notation: CpuNotation, present: &CpuSet) -> String {
    let one = |cpus: &CpuSet| match notation {
        CpuNotation::List => cpus.to_string(),
        CpuNotation::Mask => format!("0x{}", cpus.to_mask()),
        CpuNotation::KernelMask => {
            let digits = format!("{:0>width$}", cpus.to_mask(), width = present.to_mask().len());
            digits.as_bytes().rchunks(8).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
        }
        CpuNotation::Omp => format!(
            "{{{}}}",
            cpus.runs().map(|run| format!("{}:{}", run.start, run.len())).collect::<Vec<_>>().join(",")
        ),
    };
    sets.iter().map(one).collect::<Vec<_>>().join(if notation == CpuNotation::Omp { "," } else { "\n" }) + "\n"
}
