//! The figures by which a proposal is judged, before and after.

use crate::ids::CpuSet;
use crate::model::Figure;
use crate::topology::{Level, Topology};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outlook {
    /// The L3s on which two or more busy workloads may run.
    pub shared_l3s: usize,
    /// Local% of the busy workloads, weighted by their memory. None if no pages are known.
    pub local_pct: Option<Figure>,
}

/// One busy workload.
pub struct Footprint<'a> {
    pub cpus: &'a CpuSet,
    pub bytes: u64,
    pub local_pct: Option<Figure>,
}

impl Outlook {
    pub(super) fn of(footprints: &[Footprint<'_>], topology: &Topology) -> Self {
        let is_shared = |l3: &CpuSet| footprints.iter().filter(|it| it.cpus.intersects(l3)).nth(1).is_some();
        let known = || footprints.iter().filter_map(|it| Some((it.local_pct?, it.bytes as f64)));
        let bytes: f64 = known().map(|(_, bytes)| bytes).sum();
        let local_pct = (bytes > 0.0).then(|| Figure {
            value: known().map(|(pct, own)| pct.value * own).sum::<f64>() / bytes,
            estimated: footprints.iter().any(|it| it.local_pct.is_none_or(|pct| pct.estimated)),
        });
        let shared_l3s = topology.parts(Level::Ccx).filter(|&l3| is_shared(&topology.online_in(l3))).count();
        Self { shared_l3s, local_pct }
    }
}
