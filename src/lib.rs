//! A topology explorer and live monitor for AMD EPYC on Linux.
//!
//! The command line is the product, and [`run`] is the whole public API. `docs/dev/architecture.md` maps the modules.

mod balance;
mod bench;
mod change;
mod cli;
mod collect;
mod compare;
mod feed;
mod findings;
mod history;
mod ids;
mod managers;
mod model;
mod record;
mod report;
mod sample;
mod serve;
mod solver;
mod sys;
mod sysfs;
#[cfg(test)]
mod testing;
mod text;
mod topology;
mod tui;
mod vm;

pub use cli::run;

/// The inside of the crate, for its own tests, benchmarks and generators. It promises nothing.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    expose!(
        balance, bench, change, collect, compare, feed, findings, history, ids, managers, model, record, report,
        sample, solver, sysfs, text, topology, tui, vm
    );
}
