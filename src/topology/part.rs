//! The levels of the tree, and the identifier of one part of it.

use std::fmt;

use crate::ids::{CcdId, CcxId, CoreId, CpuId, SocketId};

/// A level of the topology tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    Machine,
    Socket,
    Ccd,
    Ccx,
    Core,
    Cpu,
}

impl Level {
    /// All levels, from the top down.
    pub const ALL: [Self; 6] = [Self::Machine, Self::Socket, Self::Ccd, Self::Ccx, Self::Core, Self::Cpu];

    /// Parses a level's name or a common synonym, in any letter case, singular or plural.
    pub fn from_word(word: &str) -> Option<Self> {
        let word = word.trim().to_ascii_lowercase();
        match word.strip_suffix('s').unwrap_or(&word) {
            "machine" => Some(Self::Machine),
            "socket" | "package" => Some(Self::Socket),
            "ccd" | "die" => Some(Self::Ccd),
            "ccx" | "l3" => Some(Self::Ccx),
            "core" => Some(Self::Core),
            "cpu" | "thread" => Some(Self::Cpu),
            _ => None,
        }
    }

    /// The name used in selectors and JSON.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Ccd => "ccd",
            Self::Ccx => "ccx",
            Self::Cpu => "cpu",
            _ => self.noun(),
        }
    }

    /// The name used in the middle of a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Socket => "socket",
            Self::Core => "core",
            _ => self.title(),
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Machine => "Machine",
            Self::Socket => "Socket",
            Self::Ccd => "CCD",
            Self::Ccx => "CCX",
            Self::Core => "Core",
            Self::Cpu => "CPU",
        }
    }

    pub fn part(self, number: u32) -> Part {
        match self {
            Self::Machine => Part::Machine,
            Self::Socket => Part::Socket(SocketId(number)),
            Self::Ccd => Part::Ccd(CcdId(number)),
            Self::Ccx => Part::Ccx(CcxId(number)),
            Self::Core => Part::Core(CoreId(number)),
            Self::Cpu => Part::Cpu(CpuId(number)),
        }
    }
}

/// A way to group CPUs: by a level of the tree, or by NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Level(Level),
    Node,
}

impl Grouping {
    pub fn keyword(self) -> &'static str {
        if let Self::Level(level) = self { level.keyword() } else { "node" }
    }

    pub fn noun(self) -> &'static str {
        if let Self::Level(level) = self { level.noun() } else { "node" }
    }
}

impl std::str::FromStr for Grouping {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let node = is_node_word(&word.trim().to_lowercase()).then_some(Self::Node);
        node.or(Level::from_word(word).map(Self::Level)).ok_or("give socket, node, ccd, ccx, core or cpu")
    }
}

pub fn is_node_word(word: &str) -> bool {
    matches!(word, "node" | "nodes" | "numa" | "numanode")
}

/// One element of the topology tree. Parts sort by level, from the top down, and then by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Machine,
    Socket(SocketId),
    Ccd(CcdId),
    Ccx(CcxId),
    Core(CoreId),
    Cpu(CpuId),
}

impl Part {
    pub fn level(self) -> Level {
        self.split().0
    }

    pub fn number(self) -> u32 {
        self.split().1
    }

    /// `machine`, or its selector, such as `ccd:3`.
    pub fn keyword(self) -> String {
        match self.split() {
            (Level::Machine, _) => Level::Machine.keyword().to_owned(),
            (level, number) => format!("{}:{number}", level.keyword()),
        }
    }

    pub fn as_cpu(self) -> Option<CpuId> {
        if let Self::Cpu(cpu) = self { Some(cpu) } else { None }
    }

    fn split(self) -> (Level, u32) {
        match self {
            Self::Machine => (Level::Machine, 0),
            Self::Socket(id) => (Level::Socket, id.0),
            Self::Ccd(id) => (Level::Ccd, id.0),
            Self::Ccx(id) => (Level::Ccx, id.0),
            Self::Core(id) => (Level::Core, id.0),
            Self::Cpu(id) => (Level::Cpu, id.0),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.split() {
            (Level::Machine, _) => f.write_str(Level::Machine.title()),
            (level, number) => write!(f, "{} {number}", level.title()),
        }
    }
}
