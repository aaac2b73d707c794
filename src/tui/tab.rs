//! The tabs, in the order of the tab bar.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Tree,
    Map,
    Workloads,
    Memory,
    Guests,
    Devices,
    Findings,
}

impl Tab {
    pub const ALL: [Self; 7] =
        [Self::Tree, Self::Map, Self::Workloads, Self::Memory, Self::Guests, Self::Devices, Self::Findings];

    pub fn title(self) -> &'static str {
        match self {
            Self::Tree => "Tree",
            Self::Map => "Map",
            Self::Workloads => "Workloads",
            Self::Memory => "Memory",
            Self::Guests => "VMs",
            Self::Devices => "Devices",
            Self::Findings => "Findings",
        }
    }

    pub fn step(self, by: isize) -> Self {
        let index = Self::ALL.iter().position(|&tab| tab == self).unwrap_or(0);
        Self::ALL[(index.cast_signed() + by).rem_euclid(Self::ALL.len().cast_signed()).cast_unsigned()]
    }
}
