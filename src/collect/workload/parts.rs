//! Divides a unit that holds independent cgroups, so that a change for one of them does not reach the others.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use super::membership::CgroupMembership;
use crate::sample::{Manager, Workload, WorkloadKind, cgroup_lineage};

/// Which cgroups hold other workloads.
pub struct CgroupLayout<'a> {
    holders: BTreeSet<&'a str>,
}

impl<'a> CgroupLayout<'a> {
    pub fn of(memberships: impl Iterator<Item = &'a CgroupMembership>) -> Self {
        let mut layout = Self { holders: BTreeSet::new() };
        let mut parts_by_unit: HashMap<&str, BTreeSet<&str>> = HashMap::new();
        let mut last_key = None;
        for membership in memberships {
            let Some(owner) = &membership.owner else { continue };
            // The processes of one workload mostly follow each other.
            if last_key.replace(&owner.key) != Some(&owner.key) {
                layout.add_ancestors(&owner.key);
            }
            layout.holders.extend(membership.other_unit.as_deref());
            if let Some(part) = &membership.part {
                parts_by_unit.entry(&owner.key).or_default().insert(part);
            }
        }
        for (unit, parts) in parts_by_unit {
            let deepest = parts.iter().max_by_key(|part| part.len());
            let on_one_path = deepest.map_or(0, |part| cgroup_lineage(part).filter(|it| parts.contains(it)).count());
            if on_one_path < parts.len() || layout.holds_workloads(unit) {
                parts.iter().for_each(|part| layout.add_ancestors(part));
            }
        }
        layout
    }

    fn add_ancestors(&mut self, path: &'a str) {
        self.holders.extend(cgroup_lineage(path).rev().skip(1));
    }

    pub fn holds_workloads(&self, cgroup: &str) -> bool {
        self.holders.contains(cgroup)
    }

    /// A process's workload, with its identity alone.
    pub fn workload_of<'m>(&self, membership: &'m CgroupMembership) -> Option<Cow<'m, Workload>> {
        let owner = membership.owner.as_ref()?;
        if !matches!(owner.kind, WorkloadKind::Unit | WorkloadKind::Cgroup) || !self.holds_workloads(&owner.key) {
            return Some(Cow::Borrowed(owner));
        }
        let mut workload = membership.part.as_ref().map_or_else(
            || owner.clone(),
            |part| Workload {
                key: part.clone(),
                kind: WorkloadKind::Cgroup,
                id: part.clone(),
                name: format!("{}{}", owner.name, part.strip_prefix(&*owner.key).unwrap_or_default()).into(),
                cgroup: Some(part.clone()),
                ..Workload::default()
            },
        );
        // The processes directly in such a cgroup can be changed only one by one.
        if self.holds_workloads(&workload.key) {
            (workload.key, workload.cgroup, workload.manager) =
                (format!("{}/.", workload.key).into(), None, Manager::None);
        }
        Some(Cow::Owned(workload))
    }
}
