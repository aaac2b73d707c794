//! The parts of a cgroup's path by which managers are recognised.

/// One cgroup on the path of a process.
pub struct CgroupName<'a> {
    /// The path of its parent, which is empty for the root.
    pub parent: &'a str,
    pub name: &'a str,
    /// The next name on the path. It is empty at the end.
    pub child: &'a str,
}

impl<'a> CgroupName<'a> {
    /// `path` is the cgroup or lies below it.
    pub fn on_path(cgroup: &'a str, path: &'a str) -> Self {
        let (parent, name) = cgroup.rsplit_once('/').unwrap_or_default();
        let child = path.get(cgroup.len()..).and_then(|rest| rest.split('/').nth(1)).unwrap_or_default();
        Self { parent, name, child }
    }

    pub(super) fn parent_name(&self) -> &'a str {
        last_name(self.parent)
    }

    /// The prefix and the id of a container's cgroup.
    pub(super) fn container(&self) -> Option<(&'a str, &'a str)> {
        container_id(self.name)
    }
}

/// Docker shortens a container's id to this length.
pub const SHORT_ID: usize = 12;

/// The prefix and the hexadecimal id in a cgroup's name such as `docker-ID.scope`.
pub fn container_id(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.split_at(name.rfind(['-', ':']).map_or(0, |separator| separator + 1));
    (id.len() >= SHORT_ID && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some((prefix, id))
}

pub fn short_id(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}

pub fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn is_number(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|digit| digit.is_ascii_digit())
}

/// Whether it names a service or a scope, the units that hold processes.
pub fn is_unit_name(name: &str) -> bool {
    name.ends_with(".service") || name.ends_with(".scope")
}

pub fn has_only_slices(path: &str) -> bool {
    path.split('/').skip(1).all(|name| name.ends_with(".slice"))
}

/// The uid and the cgroup of the user's systemd that `path` lies in.
pub fn user_manager(path: &str) -> Option<(u32, &str)> {
    let cgroup = cgroup_lineage(path).find(|cgroup| !cgroup.ends_with(".slice"))?;
    let uid = last_name(cgroup).strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()?;
    Some((uid, cgroup))
}

/// A cgroup's ancestors from the top down, and then itself. The root is left out.
pub fn cgroup_lineage(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
    ancestors.chain([path]).filter(|path| path.len() > 1)
}
