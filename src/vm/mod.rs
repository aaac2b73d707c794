//! Plans guests on whole cores and few nodes, with a virtual topology that matches the host, and writes their
//! configurations for libvirt, Proxmox and Xen. It changes nothing.

mod arguments;
mod devices;
mod explain;
mod free_resources;
mod guest;
mod huge_pages;
pub mod libvirt;
mod planner;
pub mod proxmox;
mod shape;
#[cfg(test)]
mod tests;
mod units;
mod xen;
pub mod xl;

pub use arguments::QemuArguments;
pub use devices::locate_devices;
pub use explain::explain;
pub use free_resources::kept_cpus;
pub use guest::{
    DUMP_COMMAND, GuestConfig, GuestNeeds, GuestNode, GuestOptions, GuestPlan, GuestRequest, GuestTopology, PlanError,
    PlanningHost, RunningGuest, address_bits_for,
};
pub use huge_pages::HugePages;
pub use planner::plan;
pub use xen::{XenMachine, xen_numbers};
