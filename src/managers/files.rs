//! Reads the files that managers keep. What serves several workloads is read at most once in a scan.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::cgroup::user_manager;
use super::managed::Managed;
use crate::sysfs::SysFs;

/// The major and minor version of a program.
pub type ProgramVersion<'a> = &'a dyn Fn(&'static str) -> Option<(u32, u32)>;

type Cache<T> = RefCell<HashMap<String, Rc<T>>>;

pub struct ManagerFiles<'a> {
    pub(super) sysfs: &'a SysFs,
    pub(super) version_of: ProgramVersion<'a>,
    is_v1: bool,
    own_uid: u32,
    passwd: OnceCell<String>,
    listings: Cache<Vec<String>>,
    documents: Cache<Value>,
    texts: Cache<String>,
}

fn cached<T>(cache: &Cache<T>, path: &str, read: impl FnOnce() -> T) -> Rc<T> {
    if let Some(known) = cache.borrow().get(path) {
        return Rc::clone(known);
    }
    let value = Rc::new(read());
    cache.borrow_mut().insert(path.to_owned(), Rc::clone(&value));
    value
}

impl<'a> ManagerFiles<'a> {
    pub fn new(sysfs: &'a SysFs, is_v1: bool, own_uid: u32, version_of: ProgramVersion<'a>) -> Self {
        let (passwd, listings, documents, texts) = Default::default();
        Self { sysfs, version_of, is_v1, own_uid, passwd, listings, documents, texts }
    }

    /// A folder's entries, in order.
    pub(super) fn listing(&self, folder: &str) -> Rc<Vec<String>> {
        cached(&self.listings, folder, || {
            let mut names = self.sysfs.list(folder);
            names.sort();
            names
        })
    }

    pub(super) fn has_entry(&self, folder: &str, name: &str) -> bool {
        self.listing(folder).binary_search_by(|entry| entry.as_str().cmp(name)).is_ok()
    }

    /// For a file of one workload.
    pub(super) fn json(&self, path: &str) -> Option<Value> {
        serde_json::from_slice(&self.sysfs.bytes(path)?).ok()
    }

    /// It is null if the file cannot be read.
    pub(super) fn shared_json(&self, path: &str) -> Rc<Value> {
        cached(&self.documents, path, || self.json(path).unwrap_or_default())
    }

    /// It is empty if the file cannot be read.
    pub(super) fn shared_text(&self, path: &str) -> Rc<String> {
        cached(&self.texts, path, || self.sysfs.text(path).unwrap_or_default())
    }

    /// A user's name and home folder.
    fn account(&self, uid: u32) -> Option<(&str, &str)> {
        let passwd = self.passwd.get_or_init(|| self.sysfs.text("etc/passwd").unwrap_or_default());
        passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, number, _, _, home, _] if number.parse() == Ok(uid) => Some((name, home)),
            _ => None,
        })
    }

    /// The home folder of a workload's user, if that is epyctop's user. Root never opens a path that another user
    /// controls, since that could be a link to a device.
    pub(super) fn own_home(&self, workload: &Managed) -> Option<&str> {
        if workload.details.is_own_user { self.account(self.own_uid).map(|(_, home)| home) } else { None }
    }

    /// Fills in the details that are the same for every manager.
    pub fn describe_host(&self, workload: &mut Managed) {
        let details = &mut workload.details;
        details.is_v1 = self.is_v1;
        if let Some((uid, cgroup)) = user_manager(&workload.root) {
            let controllers = self.shared_text(&format!("sys/fs/cgroup{cgroup}/cgroup.controllers"));
            details.is_cpuset_delegated = controllers.split(' ').any(|controller| controller == "cpuset");
            details.user = self.account(uid).map(|(name, _)| name.into());
            details.is_own_user = uid == self.own_uid;
        }
    }
}

/// A path from a manager's configuration, as `SysFs` takes it.
pub fn relative(path: &str) -> &str {
    path.trim_matches('/')
}
