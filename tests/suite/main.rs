//! Tests of epyctop from the outside. They need no root, no network and no EPYC.
// Clippy allows these in `#[test]` functions only, and their helpers are test code too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod balance;
mod bench;
mod check;
mod cpus;
mod diff;
mod diff_hosts;
mod errors;
mod export;
mod first_screen;
mod fuzz;
mod habits;
mod hardware;
mod history;
mod hwloc;
mod imports;
mod limits;
mod live;
mod manual;
mod partial;
mod pinning;
mod plan;
mod plan_files;
mod plan_keeps;
mod plan_needs;
mod recording;
mod released;
mod run;
mod screens;
mod serve;
mod snapshot;
mod stat;
mod support;
mod sysroot;
mod tabs;
mod traffic;
mod trial;
mod trial_targets;
mod undo;
mod why;
mod workloads;
