//! Chooses CPUs for remedies, the picker, `--spread`, guests and `balance`. It reads nothing and changes nothing.
//!
//! All of them describe what is free as [`Resources`]. [`place`] gives each [`Demand`] whole L3s, [`place_dies`] and
//! [`bind_to_nodes`] give a guest its cores or its nodes, and [`place_threads`] gives each thread a CPU.

mod cost;
mod demand;
mod dies;
mod nodes;
mod problem;
mod resources;
mod search;
#[cfg(test)]
mod tests;
mod threads;

pub use demand::{Demand, Size};
pub use dies::{DieDemand, DiePlacement, place_dies};
pub use nodes::{NodeBinding, NodeDemand, bind_to_nodes};
pub use resources::Resources;
pub use search::place;
pub use threads::{ThreadGroup, place_threads};
