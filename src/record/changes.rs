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
    changed: Vec<Arc<T>>,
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
        let find = |list: &[Arc<T>], item: &T| list.binary_search_by_key(&id(item), |other| id(other)).ok();
        let changed = now.iter().filter(|&item| find(key, item).is_none_or(|index| key[index] != *item));
        let ended = key.iter().filter(|item| find(now, item).is_none());
        Self { changed: changed.cloned().collect(), ended: ended.map(|item| id(item).clone()).collect() }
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
