//! Opens and reads groups of perf events, and the records of context switches.

mod group;
mod switch_ring;
mod table_thread;

pub use group::{EventGroups, GroupReading, PerfEvent, PerfTarget};
pub use switch_ring::SwitchRing;
pub use table_thread::TableThread;
