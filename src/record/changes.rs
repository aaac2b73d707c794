//! The lists of processes and workloads, stored as their differences from the key frame's.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::sample::{CpuQuota, Workload, WorkloadSet};
use crate::text::Text;

#[derive(Serialize, Deserialize)]
pub struct WorkloadChanges {
    named: ListChanges<Workload, Text>,
    quotas: ListChanges<CpuQuota, Text>,
}

/// The items that are new or have changed, and the ids of those that are gone.
#[derive(Serialize, Deserialize)]
pub struct ListChanges<T, Id> {
    pub changed: Vec<Arc<T>>,
    ended: Vec<Id>,
}

impl WorkloadChanges {
    pub fn between(key: &WorkloadSet, now: &WorkloadSet) -> Self {
        Self {
            named: ListChanges::between(&key.named, &now.named, |workload| &workload.key),
            quotas: ListChanges::between(&key.quotas, &now.quotas, |quota| &quota.path),
        }
    }

    pub fn applied_to(self, key: &WorkloadSet) -> WorkloadSet {
        WorkloadSet {
            named: self.named.applied_to(&key.named, |workload| &workload.key),
            quotas: self.quotas.applied_to(&key.quotas, |quota| &quota.path),
        }
    }
}

impl<T: Eq, Id: Ord + Clone> ListChanges<T, Id> {
    /// Both lists are sorted by `id`.
    pub fn between(key: &[Arc<T>], now: &[Arc<T>], id: impl Fn(&T) -> &Id) -> Self {
        let (mut changed, mut ended) = (Vec::new(), Vec::new());
        let mut remaining = key.iter().peekable();
        for item in now {
            // Most items are shared with the key frame, and are then not even loaded from memory.
            if remaining.next_if(|earlier| Arc::ptr_eq(earlier, item)).is_some() {
                continue;
            }
            while let Some(gone) = remaining.next_if(|earlier| id(earlier) < id(item)) {
                ended.push(id(gone).clone());
            }
            if remaining.next_if(|earlier| id(earlier) == id(item)) != Some(item) {
                changed.push(Arc::clone(item));
            }
        }
        ended.extend(remaining.map(|gone| id(gone).clone()));
        Self { changed, ended }
    }

    pub fn applied_to(self, key: &[Arc<T>], id: impl Fn(&T) -> &Id) -> Vec<Arc<T>> {
        let mut by_id: BTreeMap<&Id, &Arc<T>> = key.iter().map(|item| (id(item), item)).collect();
        for ended in &self.ended {
            by_id.remove(ended);
        }
        by_id.extend(self.changed.iter().map(|item| (id(item), item)));
        by_id.into_values().cloned().collect()
    }
}
