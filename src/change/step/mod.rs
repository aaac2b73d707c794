//! The steps of a transaction. A new kind takes a file that implements [`kind::StepKind`], and a variant in `any.rs`.

mod any;
pub mod file;
pub mod kind;
pub mod masks;
pub mod pages;
pub mod partition;
pub mod settings;
pub mod unit;

pub use any::Step;
