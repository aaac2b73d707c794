//! Errors from evaluating a selector.

use crate::ids::{CpuSet, IdSet, NodeSet, ParseSetError};
use crate::topology::locality::LocalityError;

const EXAMPLES: &str =
    "all, socket:1, node:2-3, ccd:0,4, ccx:7, core:12, cpu:0-7, 0xff, isolated, self, dev:eth0 or cgroup:PATH";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("specify CPUs, such as {EXAMPLES}")]
    Missing,
    #[error("'{0}' is not a selector; use {EXAMPLES}")]
    Unknown(String),
    #[error("specify a {0} number from {1}")]
    NoNumber(&'static str, IdSet<u32>),
    #[error("there is no {noun} {wrong}; this machine has {noun} {valid}")]
    OutOfRange { noun: &'static str, wrong: IdSet<u32>, valid: IdSet<u32> },
    #[error("this machine reports no {0}s; select by another level, or by CPU number")]
    NoSuchLevel(&'static str),
    #[error("node {0} has no CPUs; the nodes with CPUs are {1}")]
    NodeWithoutCpus(NodeSet, NodeSet),
    #[error("CPU {0} is offline; the online CPUs are {1}")]
    Offline(CpuSet, CpuSet),
    #[error("it matches no CPU; + adds, ~ removes and & intersects, from left to right")]
    NoMatch,
    #[error("dev: and cgroup: need the machine's /sys, which is not available here; list the CPUs instead")]
    NoFiles,
    #[error("self is the CPUs of this process, so it needs this machine's /proc; list the CPUs instead")]
    NoSelf,
    #[error("'{0}' could be a mask or a list; write 0x{0} for the mask, or leave out the zeros")]
    Ambiguous(String),
    #[error("'{0}' is not a range with a stride, such as 0-15:2 or 0-15:2/4")]
    Stride(String),
    #[error("'{0}' excludes nothing from the list before it; to exclude a CPU from a CCD, write ccd:0 ~ 3")]
    UselessExclusion(String),
    #[error("'{0}' contains a second level; combine levels with + to add, ~ to remove or & to intersect")]
    Nested(String),
    #[error(transparent)]
    Locality(#[from] LocalityError),
    #[error(transparent)]
    Numbers(#[from] ParseSetError),
}
