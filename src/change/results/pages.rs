//! Which pages have moved, and why the others have not.

use std::collections::BTreeMap;

use crate::ids::NodeSet;
use crate::sample::Placement;
use crate::text::size;

/// Why pages stayed where they were.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotMovedReason {
    Shared,
    Busy,
    NoHugePage,
    Marked,
    Full,
    Cancelled,
    Repinned,
    Ended,
    Failed(String),
}

impl NotMovedReason {
    /// A stable name for scripts, and a message for people.
    pub fn name_and_message(&self) -> (&'static str, &str) {
        match self {
            Self::Shared => ("shared", "other processes map them too, and shared pages were not asked for"),
            Self::Busy => ("busy", "the kernel holds them, as for I/O, RDMA or a passed-through device"),
            Self::NoHugePage => ("no-huge-page", "the target has no free huge page for them"),
            Self::Marked => ("marked", "NUMA balancing hides them on this kernel unless they are read; run as root"),
            Self::Full => ("full", "the target ran out of free memory"),
            Self::Cancelled => ("cancelled", "it was cancelled"),
            Self::Repinned => ("repinned", "an undo or another tool moved the threads elsewhere"),
            Self::Ended => ("ended", "the process ended"),
            Self::Failed(reason) => ("failed", reason),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Migration {
    pub nodes: NodeSet,
    pub moved_bytes: u64,
    /// Bytes that were tried and did not move.
    pub stayed: BTreeMap<NotMovedReason, u64>,
    /// Why the rest was not tried.
    pub stopped: Option<NotMovedReason>,
    /// Measured afterwards.
    pub after: Option<PagesAfterMove>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PagesAfterMove {
    pub own_bytes: u64,
    pub remote_bytes: u64,
    /// Shared memory whose node is unknown. This and the next are part of `own_bytes`, and not of `remote_bytes`.
    pub not_located_bytes: u64,
    /// tmpfs files and segments on other nodes that no process maps or holds open.
    pub unmapped_bytes: u64,
    pub is_sampled: bool,
}

impl Migration {
    pub(in crate::change) fn measure(&mut self, placement: Option<&Placement>) {
        self.after = placement.map(|placement| PagesAfterMove {
            own_bytes: placement.sum(|_| true).own,
            remote_bytes: placement.sum(|node| !self.nodes.contains(node)).own,
            is_sampled: placement.is_sampled,
            ..PagesAfterMove::default()
        });
        if placement.is_none() {
            self.stopped.get_or_insert(NotMovedReason::Ended);
        } else if self.stopped == Some(NotMovedReason::Ended) {
            // It has started another program, and the measurement tells where that one's pages are.
            self.stopped = None;
        }
    }

    /// Adds the result of one process to that of a group.
    pub(in crate::change) fn add(&mut self, other: &Self) {
        self.moved_bytes += other.moved_bytes;
        // Processes may report the same shared pages.
        for (reason, &bytes) in &other.stayed {
            let sum = self.stayed.entry(reason.clone()).or_default();
            *sum = if *reason == NotMovedReason::Shared { bytes.max(*sum) } else { *sum + bytes };
        }
        self.stopped = self.stopped.take().or(other.stopped.clone().filter(|reason| *reason != NotMovedReason::Ended));
    }

    /// A few pages always stay: those that a process still shares with its parent, or has just allocated. A service may
    /// also have written some files to a tmpfs.
    pub fn is_complete(&self) -> bool {
        let is_there = |after: PagesAfterMove| {
            after.remote_bytes.saturating_add(after.not_located_bytes) <= (after.own_bytes / 100).max(1 << 20)
                && after.unmapped_bytes <= after.own_bytes / 10
        };
        self.stopped.is_none() && self.after.is_some_and(is_there)
    }

    /// What moved, what is where now, and why anything stayed: a sentence each.
    pub fn sentences(&self) -> Vec<String> {
        let moved = if self.moved_bytes == 0 { "nothing".to_owned() } else { size(self.moved_bytes) };
        let mut sentences = vec![format!("moved {moved} to node {}", self.nodes)];
        if let Some(reason) = &self.stopped {
            sentences.push(format!("the move stopped early: {}", reason.name_and_message().1));
        }
        for (reason, &bytes) in &self.stayed {
            sentences.push(format!("{} stayed: {}", size(bytes), reason.name_and_message().1));
        }
        let mut is_explained = self.stopped.is_some() || !self.stayed.is_empty();
        if let Some(after) = self.after.filter(|after| after.own_bytes > 0) {
            let unreached = [
                (
                    after.not_located_bytes,
                    "no running process has touched that shared memory, so its node is unknown; --shared, as root, moves it",
                ),
                (after.unmapped_bytes, "it is in tmpfs files or segments that no process maps"),
            ];
            for (bytes, reason) in unreached.into_iter().filter(|&(bytes, _)| bytes > after.own_bytes / 1000) {
                sentences.push(format!("{} could not be reached: {reason}", size(bytes)));
                is_explained = true;
            }
            let there = [after.remote_bytes, after.not_located_bytes, after.unmapped_bytes]
                .into_iter()
                .fold(after.own_bytes, u64::saturating_sub);
            let pct = (there as f64 / after.own_bytes as f64 * 1000.0).floor() / 10.0;
            let mark = if after.not_located_bytes > after.own_bytes / 1000 {
                "at least "
            } else if after.is_sampled {
                "~"
            } else {
                ""
            };
            sentences.push(format!("{mark}{pct:.1}% of its own {} is there now", size(after.own_bytes)));
        }
        if !self.is_complete() && !is_explained {
            sentences.push("the rest was allocated elsewhere, or moved back, during the move".to_owned());
        }
        sentences
    }
}
