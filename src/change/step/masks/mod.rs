//! The step that sets affinity masks. Each thread is checked in its process's open `/proc` folder just before the
//! call, so that a reused pid or tid is never touched.

mod masks_step;
mod passes;
mod pin;
mod restore;
mod saved;

pub use passes::confine_free_threads;
pub use saved::{MasksStep, SavedProcess, SavedThread};
