//! One file for each kernel interface.

pub mod activity;
pub mod clock;
pub mod cpu_times;
pub mod cpu_waits;
pub mod cpufreq;
pub mod cpuidle;
pub mod devices;
pub mod energy;
mod instructions;
pub mod interrupts;
pub mod latency_limit;
pub mod load;
pub mod memory;
pub mod memory_limits;
pub mod platform;
pub mod processes;
mod scheduler;
#[cfg(test)]
mod tests;
pub mod thermal;
pub mod tuning;
pub mod uncore;
