//! Derives from the undo log which placements are those of `balance`. An undo, a later pin or `undo --forget` so takes
//! a workload off the list.

use std::collections::BTreeMap;

use super::step::Step;
use super::systemctl::CPUS;
use super::transaction::{Transaction, TransactionState};
use crate::collect::state::BalancedList;
use crate::sample::BalancedPlacement;

/// The transactions come oldest first.
pub fn balanced_list<'a>(transactions: impl Iterator<Item = &'a Transaction>) -> BalancedList {
    let mut cgroups: BTreeMap<String, Option<BalancedPlacement>> = BTreeMap::new();
    let mut processes = BTreeMap::new();
    for step in transactions.filter(|it| it.state == TransactionState::Applied).flat_map(|it| &it.steps) {
        match step {
            Step::Unit(unit) => {
                let Some(property) = unit.properties.iter().find(|property| property.name == CPUS) else { continue };
                let lasting = BalancedPlacement {
                    cpus: property.new.parse().unwrap_or_default(),
                    is_lasting: true,
                    withheld: unit.withheld.clone(),
                };
                cgroups.insert(unit.cgroup.clone(), unit.is_balanced.then_some(lasting));
            }
            Step::Masks(pin) if pin.thread.is_none() => {
                let placement = pin.is_balanced.then(|| BalancedPlacement {
                    cpus: pin.cpus.clone(),
                    is_lasting: pin.with_cpuset,
                    withheld: pin.withheld.clone(),
                });
                match &pin.cgroup {
                    // The step before has told of a pin that comes with a cpuset.
                    Some(_) if pin.with_cpuset && pin.is_balanced => {}
                    Some(cgroup) => drop(cgroups.insert(cgroup.path.clone(), placement)),
                    None => processes.extend(pin.processes.iter().map(|process| (process.id, placement.clone()))),
                }
            }
            _ => {}
        }
    }
    BalancedList {
        cgroups: cgroups.into_iter().filter_map(|(path, placement)| Some((path, placement?))).collect(),
        processes: processes.into_iter().filter_map(|(id, placement)| Some((id, placement?))).collect(),
    }
}
