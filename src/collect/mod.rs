//! Fills a [`Sample`](crate::sample::Sample) from the kernel or from a sysroot. Nothing here computes a rate, formats
//! a figure or changes the machine.

mod access;
mod caveats;
mod collector;
mod host;
pub mod process;
mod reader;
mod reader_set;
pub mod readers;
mod request;
mod run;
pub mod state;
mod switches;
mod sysroot;
pub mod workload;

pub use access::SourceError;
pub use collector::{Collector, idle_states, live_topology};
pub use readers::memory::node_memory;
pub use readers::uncore::CoreCounters;
pub use request::{ClockSourceChoice, CounterChoice, CounterOptions, DataKind, Request, UNCORE_KINDS};
pub use switches::SwitchReader;
pub use sysroot::sysroot_sample;
