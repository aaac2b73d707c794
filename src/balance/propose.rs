//! Sorts the workloads into those to place and those to place around, and asks the solver.

use std::collections::{BTreeMap, BTreeSet};

use super::candidate::Candidate;
use super::outlook::{Footprint, Outlook};
use super::proposal::{PeakSource, Proposal, ProposedWorkload, StayReason};
use super::scope::{BalanceRequest, Peaks, worth_reading};
use crate::change::{PinRequest, idle_resources};
use crate::ids::CpuSet;
use crate::model::{Figures, PeakDemands, WorkloadKey};
use crate::solver::{self, Demand, Resources, Size};
use crate::topology::Level;

/// A placement for the named workloads or, if there are none, for all busy ones.
pub fn propose(figures: &Figures, peaks: &Peaks, request: &BalanceRequest) -> Proposal {
    let host = Workloads::of(figures, peaks, request);
    let proposed = host.propose(request, Freedom::Anywhere);
    let by_key = BTreeMap::from_iter(proposed.iter().map(|workload| (&workload.key, workload)));
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for candidate in host.asked.iter().chain(&host.other_busy) {
        let bytes = candidate.bytes();
        let local_pct = candidate.workload.local_pct();
        before.push(Footprint { cpus: &candidate.now, bytes, local_pct });
        after.push(match by_key.get(candidate.workload.key()) {
            Some(proposed) => {
                Footprint { cpus: &proposed.after, bytes, local_pct: candidate.local_pct_after(proposed) }
            }
            None => Footprint { cpus: &candidate.now, bytes, local_pct },
        });
    }
    let [before, after] = [before, after].map(|footprints| Outlook::of(&footprints, figures.topology()));
    Proposal { workloads: proposed, before, after, peak_source: peaks.source }
}

/// The pins that give workloads, which `balance` has confined, room for their present demand. Each keeps the CPUs that
/// it has, and is freed if its node has no room. One that has room already gets no pin.
pub fn widen(figures: &Figures, named: BTreeSet<WorkloadKey>) -> BTreeMap<WorkloadKey, PinRequest> {
    if named.is_empty() {
        return BTreeMap::new();
    }
    let peaks = Peaks { demands: PeakDemands::default(), source: PeakSource::Watch(figures.seconds) };
    widen_to_peaks(figures, &peaks, &BalanceRequest { named, ..BalanceRequest::default() })
}

/// The same for these peaks.
pub fn widen_to_peaks(figures: &Figures, peaks: &Peaks, request: &BalanceRequest) -> BTreeMap<WorkloadKey, PinRequest> {
    let proposed = Workloads::of(figures, peaks, request).propose(request, Freedom::OnlyGrow);
    let wider = proposed.into_iter().filter(|workload| workload.is_safe && workload.after != workload.before);
    wider.filter_map(|it| Some((it.key, PinRequest { migrate: false, shared: false, ..it.pin? }))).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Freedom {
    Anywhere,
    OnlyGrow,
}

struct Workloads<'a> {
    figures: &'a Figures,
    /// Those that the proposal lists, the highest peak first.
    asked: Vec<Candidate<'a>>,
    other_busy: Vec<Candidate<'a>>,
    /// Only those that are confined.
    other_idle: Vec<Candidate<'a>>,
}

impl<'a> Workloads<'a> {
    fn of(figures: &'a Figures, peaks: &Peaks, request: &BalanceRequest) -> Self {
        let named = figures.workloads().filter(|workload| request.named.contains(workload.key()));
        let pids = named.map(|workload| workload.main().process.id.pid).collect();
        let mut workloads = worth_reading(figures, peaks, &pids);
        // The order of the figures follows the load, which must not decide between equal choices.
        workloads.sort_by_key(|workload| workload.key());
        let (mut asked, mut other_busy, mut other_idle) = (Vec::new(), Vec::new(), Vec::new());
        for workload in workloads {
            let is_busy = peaks.is_busy(workload, request.own_pid);
            let is_asked = if request.named.is_empty() { is_busy } else { request.named.contains(workload.key()) };
            let list = if is_asked {
                &mut asked
            } else if is_busy {
                &mut other_busy
            } else {
                &mut other_idle
            };
            list.push(Candidate::of(workload, peaks.of(workload)));
        }
        asked.sort_by(|a, b| b.cores().total_cmp(&a.cores()));
        Self { figures, asked, other_busy, other_idle }
    }

    fn propose(&self, request: &BalanceRequest, freedom: Freedom) -> Vec<ProposedWorkload> {
        let topology = self.figures.topology();
        let resources = idle_resources(self.figures);
        let demand_of = |candidate: &Candidate<'_>| {
            if request.named.is_empty()
                && let Some(setting) = candidate.placed_by()
            {
                return Err(StayReason::PlacedBy(setting));
            }
            if topology.count(Level::Ccx) < 2 && topology.nodes_of(topology.online()).len() < 2 {
                return Err(StayReason::OneL3);
            }
            let demand = candidate.demand(request, &resources)?;
            Ok(match freedom {
                Freedom::Anywhere => demand,
                Freedom::OnlyGrow => {
                    Demand { kept: candidate.now.clone(), moves_pages: false, needs_own_l3s: false, ..demand }
                }
            })
        };
        let mut demands = Vec::from_iter(self.asked.iter().map(demand_of));
        let mut placed = loop {
            let unplaced = self.asked.iter().zip(&demands).filter(|(_, demand)| demand.is_err()).map(|(it, _)| it);
            let neighbours = Neighbours::of(unplaced.chain(&self.other_busy), &self.other_idle, request, &resources);
            let wanted = Vec::from_iter(demands.iter().flatten().cloned());
            let is_too_full = neighbours.leave_too_little(&wanted, self.figures);
            let placed = if is_too_full { Vec::new() } else { neighbours.place(&wanted, &resources) };

            // One that finds no room stays on the CPUs that someone gave it, so the others must be placed around it.
            let mut is_final = true;
            let solved = self.asked.iter().zip(&mut demands).filter(|(_, demand)| demand.is_ok());
            for ((candidate, demand), cpus) in solved.zip(&placed) {
                if cpus.is_empty() && candidate.balanced.is_none() && !candidate.claim().is_empty() {
                    (*demand, is_final) = (Err(StayReason::NoRoom), false);
                }
            }
            if is_final {
                break placed.into_iter();
            }
        };
        let propose = |(candidate, demand): (&Candidate<'_>, Result<Demand, StayReason>)| {
            let place = demand.and_then(|_| placed.next().ok_or(StayReason::HostTooFull));
            match place {
                Ok(cpus) if cpus.is_empty() => candidate.left_free(StayReason::NoRoom, request),
                Ok(cpus) => candidate.placed_on(cpus, request),
                Err(reason) => candidate.left_free(reason, request),
            }
        };
        let mut proposed = Vec::from_iter(self.asked.iter().zip(demands).map(propose));
        proposed.sort_by(|a, b| b.peak_cpus.total_cmp(&a.peak_cpus));
        proposed
    }
}

/// The workloads that a proposal does not place.
#[derive(Default)]
struct Neighbours {
    /// The L3s that someone has given to busy workloads, and to idle ones.
    of_busy: CpuSet,
    of_idle: CpuSet,
    /// Earlier placements of `balance`, which stay where they are. A small one may be joined in its pool.
    balanced: Vec<Demand>,
    /// The peaks of those that may run anywhere, in CPUs.
    free_peaks: f64,
}

impl Neighbours {
    fn of<'a, 'b: 'a>(
        busy: impl Iterator<Item = &'a Candidate<'b>>,
        idle: &'a [Candidate<'b>],
        request: &BalanceRequest,
        resources: &Resources<'_>,
    ) -> Self {
        let mut neighbours = Self::default();
        for (candidate, is_busy) in busy.map(|it| (it, true)).chain(idle.iter().map(|it| (it, false))) {
            let topology = candidate.workload.figures().topology();
            let claim = topology.widened_to(Level::Ccx, &candidate.claim());
            let is_asked = request.named.is_empty() || request.named.contains(candidate.workload.key());
            let is_freed = is_asked && is_busy && candidate.balanced.is_some() && candidate.has_too_few_cores();
            if claim.is_empty() || is_freed {
                neighbours.free_peaks += if is_busy { candidate.peak_cpus } else { 0.0 };
            } else if candidate.balanced.is_some() {
                let now = &candidate.now;
                let cores = candidate.cores().min(topology.without_smt(now).len() as f64);
                neighbours.balanced.push(Demand {
                    kept: now.clone(),
                    now: now.clone(),
                    needs_own_l3s: cores * 2.0 > resources.cores_of_largest_l3(now) as f64,
                    ..Demand::new(Size::Cores(cores), now.clone())
                });
            } else if is_busy {
                neighbours.of_busy = &neighbours.of_busy | &claim;
            } else {
                neighbours.of_idle = &neighbours.of_idle | &claim;
            }
        }
        neighbours
    }

    /// Whether some busy workloads would have to run all over the L3s of the others.
    fn leave_too_little(&self, demands: &[Demand], figures: &Figures) -> bool {
        let topology = figures.topology();
        let open = topology.without_smt(&(&topology.unreserved() - &self.of_busy)).len();
        let cores = demands.iter().chain(&self.balanced).map(|demand| match demand.size {
            Size::Cores(cores) => cores,
            Size::Cpus(_) | Size::L3s(_) => 0.0,
        });
        (cores.sum::<f64>() + self.free_peaks).round() > open as f64
    }

    /// The CPUs of each demand. The L3s of idle workloads are used only if that places more.
    fn place(&self, demands: &[Demand], resources: &Resources<'_>) -> Vec<CpuSet> {
        let avoiding = |cpus: &CpuSet| {
            let narrowed =
                |demand: &Demand| Demand { allowed: &demand.allowed - &(cpus - &demand.kept), ..demand.clone() };
            let all = Vec::from_iter(demands.iter().map(narrowed).chain(self.balanced.iter().cloned()));
            let mut placed = solver::place(resources, &all);
            placed.truncate(demands.len());
            placed
        };
        let left_out = |placed: &[CpuSet]| placed.iter().filter(|cpus| cpus.is_empty()).count();
        let beside_all = avoiding(&(&self.of_busy | &self.of_idle));
        if self.of_idle.is_subset(&self.of_busy) || left_out(&beside_all) == 0 {
            return beside_all;
        }
        let beside_busy = avoiding(&self.of_busy);
        if left_out(&beside_busy) < left_out(&beside_all) { beside_busy } else { beside_all }
    }
}
