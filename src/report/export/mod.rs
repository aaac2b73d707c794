//! A recording for other programs: rows of CSV or JSON, or one picture.

mod picture;
mod rows;

pub use picture::{PICTURE_BLOCKS, picture};
pub use rows::{RowFormat, RowScope, RowWriter};
