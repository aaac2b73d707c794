//! The mechanisms below the readers: descriptors, perf events, MSRs, RDPRU, and what makes their values reliable.

pub mod accumulator;
pub mod error;
pub mod handle;
pub mod msr;
pub mod perf;
pub mod probe;
pub mod rdpru;
pub mod stall_retry;
pub mod throttled;
