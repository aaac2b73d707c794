//! The host's history: a folder of recordings that is kept within an age and a size, and the story of a span of it.

mod disk;
mod error;
mod folder;
mod limit_changes;
mod limits;
mod load_changes;
mod location;
mod marker;
mod peaks;
mod story;
#[cfg(test)]
mod tests;
mod thinning;
mod writer;

pub use disk::LiveDisk;
#[cfg(feature = "internals")]
pub use disk::{Disk, Space};
pub use limits::{LimitRequest, MAX_KEEP, MIN_BYTES};
pub use load_changes::LoadChangeKind;
pub use location::default_folder;
pub use peaks::peaks_of;
pub use story::{Event, EventKind, Story, StoryBuilder};
pub use writer::{HistoryWriter, RecorderNews};
