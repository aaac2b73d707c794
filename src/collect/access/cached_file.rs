//! Files that are read for every sample. They stay open while the descriptor budget lasts, and are reopened after that.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::descriptors;

/// Left free for the terminal, signals, recordings and the files that are open for a moment.
const RESERVE: usize = 64;

/// How many more descriptors may be held.
#[derive(Clone)]
pub struct DescriptorBudget {
    spare: Arc<AtomicUsize>,
    /// The limit on each descriptor table.
    pub limit: usize,
}

/// Gives its descriptors back to the budget when dropped.
pub struct DescriptorLease {
    spare: Arc<AtomicUsize>,
    count: usize,
}

impl DescriptorBudget {
    pub fn of_this_process() -> Self {
        let limit = descriptors::raise_limit();
        let inherited = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        Self::new(limit, limit.saturating_sub(inherited + RESERVE))
    }

    pub fn new(limit: usize, spare: usize) -> Self {
        Self { spare: Arc::new(spare.into()), limit }
    }

    pub fn lease(&self, count: usize) -> Option<DescriptorLease> {
        self.spare.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(count)).ok()?;
        Some(DescriptorLease { spare: Arc::clone(&self.spare), count })
    }
}

impl Drop for DescriptorLease {
    fn drop(&mut self) {
        self.spare.fetch_add(self.count, Relaxed);
    }
}

pub struct CachedFile {
    path: PathBuf,
    budget: DescriptorBudget,
    held: Option<(File, DescriptorLease)>,
}

impl CachedFile {
    pub fn new(path: impl Into<PathBuf>, budget: &DescriptorBudget) -> Self {
        Self { path: path.into(), budget: budget.clone(), held: None }
    }

    pub fn with<T>(&mut self, read: impl Fn(&File) -> io::Result<T>) -> io::Result<T> {
        if let Some(Ok(value)) = self.held.as_ref().map(|(file, _)| read(file)) {
            return Ok(value);
        }
        // An open file becomes invalid when its CPU goes offline. The kernel creates a new one when the CPU returns.
        self.held = None;
        let file = File::open(&self.path)?;
        let value = read(&file)?;
        self.held = self.budget.lease(1).map(|lease| (file, lease));
        Ok(value)
    }

    /// The content of a sysfs attribute that holds one number.
    pub fn number(&mut self) -> Option<u64> {
        let read = |file: &File| {
            let mut digits = [0; 32];
            let length = file.read_at(&mut digits, 0)?;
            Ok(str::from_utf8(&digits[..length]).ok().and_then(|text| text.trim().parse().ok()))
        };
        self.with(read).ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_held_within_the_budget_and_reopened_beyond_it() {
        let folder = tempfile::tempdir().unwrap();
        let (path, budget) = (folder.path().join("time"), DescriptorBudget::new(32, 1));
        fs::write(&path, "7\n").unwrap();
        let (mut held, mut reopened) = (CachedFile::new(&path, &budget), CachedFile::new(&path, &budget));
        assert_eq!((held.number(), reopened.number()), (Some(7), Some(7)));

        fs::remove_file(&path).unwrap();
        fs::write(&path, "8\n").unwrap();
        assert_eq!((held.number(), reopened.number()), (Some(7), Some(8)));

        drop(held);
        assert!(budget.lease(1).is_some());
    }
}
