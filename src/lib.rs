//! A topology explorer and live monitor for AMD EPYC on Linux.
//!
//! The command line is the product, and [`run`] is the whole public API. `docs/architecture.md` maps the modules.

mod cli;
mod collect;
mod feed;
mod ids;
mod model;
mod place;
mod record;
mod report;
mod sample;
mod serve;
mod source;
mod sys;
#[cfg(test)]
mod testing;
mod text;
mod topology;
mod tui;

pub use cli::run;

/// The inside of the crate, for its own tests, benchmarks and generators. It promises nothing.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    expose!(collect, feed, ids, model, place, record, report, sample, source, text, topology, tui);
}
