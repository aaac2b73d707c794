//! Opens and reads groups of perf events.

mod group;
mod table_thread;

pub use group::{EventAttributes, EventGroups, GroupReading, PerfTarget};
pub use table_thread::TableThread;
