//! Opens and reads groups of perf events.

mod group;
mod table_thread;

pub use group::{EventGroups, GroupReading, PerfEvent, PerfTarget};
pub use table_thread::TableThread;
