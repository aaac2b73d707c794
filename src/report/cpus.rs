//! Sets of CPUs, in the notations that other tools take.

use crate::ids::CpuSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CpuNotation {
    #[default]
    List,
    /// A hexadecimal mask, as taskset takes it.
    Mask,
    /// A mask in comma-separated groups, as in `smp_affinity`.
    KernelMask,
    /// `OMP_PLACES`, with a place for each set.
    Omp,
}

/// One line per set, or a single line for OpenMP. A kernel mask has as many digits as `present` needs.
pub fn cpus(sets: &[CpuSet], notation: CpuNotation, present: &CpuSet) -> String {
    let one = |cpus: &CpuSet| match notation {
        CpuNotation::List => cpus.to_string(),
        CpuNotation::Mask => format!("0x{}", cpus.to_mask()),
        CpuNotation::KernelMask => {
            let digits = format!("{:0>width$}", cpus.to_mask(), width = present.to_mask().len());
            digits.as_bytes().rchunks(8).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
        }
        CpuNotation::Omp => {
            let runs: Vec<String> = cpus.runs().map(|run| format!("{}:{}", run.start, run.len())).collect();
            format!("{{{}}}", runs.join(","))
        }
    };
    sets.iter().map(one).collect::<Vec<_>>().join(if notation == CpuNotation::Omp { "," } else { "\n" }) + "\n"
}
