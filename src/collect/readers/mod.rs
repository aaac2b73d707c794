//! One file for each kernel interface.

pub mod activity;
pub mod clock;
pub mod cpufreq;
pub mod cpuidle;
pub mod energy;
pub mod instructions;
pub mod interrupts;
pub mod memory;
pub mod memory_limits;
pub mod thermal;
pub mod ticks;
pub mod tuning;
