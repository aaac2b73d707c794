//! The section with the workloads: those that differ from the key frame's, and the keys of those that are gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::sample::{CpuQuota, Workload, WorkloadSet};
use crate::text::Text;

#[derive(Serialize, Deserialize)]
pub struct WorkloadChanges {
    named: ListChanges<Workload>,
    quotas: ListChanges<CpuQuota>,
}

#[derive(Serialize, Deserialize)]
struct ListChanges<T> {
    changed: Vec<Arc<T>>,
    ended: Vec<Text>,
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

impl<T: Eq> ListChanges<T> {
    /// Both lists are sorted by `name`.
    fn between(key: &[Arc<T>], now: &[Arc<T>], name: fn(&T) -> &Text) -> Self {
        let find = |list: &[Arc<T>], item: &T| list.binary_search_by_key(&name(item), |other| name(other)).ok();
        Self {
            changed: now
                .iter()
                .filter(|&item| find(key, item).is_none_or(|index| key[index] != *item))
                .cloned()
                .collect(),
            ended: key.iter().filter(|item| find(now, item).is_none()).map(|item| name(item).clone()).collect(),
        }
    }

    fn applied_to(self, key: &[Arc<T>], name: fn(&T) -> &Text) -> Vec<Arc<T>> {
        let mut by_name: BTreeMap<&Text, &Arc<T>> = key.iter().map(|item| (name(item), item)).collect();
        for ended in &self.ended {
            by_name.remove(ended);
        }
        by_name.extend(self.changed.iter().map(|item| (name(item), item)));
        by_name.into_values().cloned().collect()
    }
}
