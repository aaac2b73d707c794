//! Why a benchmark cannot start, or one of its tests has no result.

use std::io;

use crate::ids::{CpuId, NodeId};

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error("the arrays need {needed} {place}, and {limit}; {remedy}")]
    TooLarge { needed: String, place: String, limit: String, remedy: String },
    #[error("none of these CPUs may be used: {0}")]
    NoCpus(String),
    #[error("cannot map {0} of memory: {1}; raise ulimit -v, or give a smaller --size")]
    Mapping(String, io::Error),
    #[error("cannot start a thread: {0}; raise ulimit -u or pids.max, or give fewer --cpus")]
    Spawn(io::Error),
    #[error("a thread could not stay on CPU {0}")]
    LostCpu(CpuId),
    #[error("only {1:.0}% of its pages are on node {0}")]
    MisplacedPages(NodeId, f64),
    #[error("cannot ask on which node a page is: {0}; allow move_pages in this container, or run bench on the host")]
    UnknownPlacement(io::Error),
    #[error("the arrays have wrong contents after {0} on CPU {1}; test the memory")]
    WrongContents(&'static str, CpuId),
    #[error("it was interrupted")]
    Interrupted,
}
