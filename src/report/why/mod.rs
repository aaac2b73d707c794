//! The answer of `why` for people: on a screen of 80×24, or as Markdown.

mod content;
mod layout;
mod overview;

pub use layout::{lines, markdown, text};
pub use overview::list;
