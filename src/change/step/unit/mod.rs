//! The step that sets a systemd unit's cpuset or CPU quota, so that it outlasts a restart.

mod drop_in;
mod other_masks;
mod prepare;
mod unit_step;

pub use drop_in::{DropIn, drop_in_head};
pub use other_masks::OtherMasks;
pub use unit_step::{SavedProperty, UnitStep};
