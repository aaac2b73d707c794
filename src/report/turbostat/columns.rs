//! turbostat's columns on AMD, and how its flags choose among them.

use crate::sample::Host;
use crate::text::Text;
use crate::topology::{Level, Topology};

/// A turbostat column. The variants are in output order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Usec,
    TimeOfDay,
    Package,
    Die,
    Ccd,
    Ccx,
    Node,
    Core,
    Cpu,
    Apic,
    X2apic,
    AverageMhz,
    Busy,
    BusyMhz,
    TscMhz,
    Ipc,
    Irq,
    Entries(usize),
    Residency(usize),
    CoreWatts,
    SocketWatts,
    CoreJoules,
    SocketJoules,
}

use Column::*;

/// What a flag does to the columns that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnVisibilityChange {
    /// The first `Show` also hides all other columns.
    Show,
    Hide,
    Enable,
}

/// The columns that `--debug` and `--list` add.
pub const OFF_BY_DEFAULT: &str = "usec,Time_Of_Day_Seconds,APIC,X2APIC";

impl Column {
    fn all(states: usize) -> impl Iterator<Item = Self> {
        let fixed = [
            Usec, TimeOfDay, Package, Die, Ccd, Ccx, Node, Core, Cpu, Apic, X2apic, AverageMhz, Busy, BusyMhz, TscMhz,
            Ipc, Irq,
        ];
        let idle = (0..states).map(Entries).chain((0..states).map(Residency));
        fixed.into_iter().chain(idle).chain([CoreWatts, SocketWatts, CoreJoules, SocketJoules])
    }

    pub fn heading(self, states: &[Text]) -> String {
        // turbostat cuts `C1-SKX` to `C1`, and joins `C1_ACPI`.
        let state = |index: usize| states[index].split('-').next().unwrap_or_default().replace(['_', ' '], "");
        let fixed = match self {
            Entries(index) => return state(index),
            Residency(index) => return state(index) + "%",
            Usec => "usec",
            TimeOfDay => "Time_Of_Day_Seconds",
            Package => "Package",
            Die => "Die",
            Ccd => "CCD",
            Ccx => "CCX",
            Node => "Node",
            Core => "Core",
            Cpu => "CPU",
            Apic => "APIC",
            X2apic => "X2APIC",
            AverageMhz => "Avg_MHz",
            Busy => "Busy%",
            BusyMhz => "Bzy_MHz",
            TscMhz => "TSC_MHz",
            Ipc => "IPC",
            Irq => "IRQ",
            CoreWatts => "CorWatt",
            SocketWatts => "PkgWatt",
            CoreJoules => "Cor_J",
            SocketJoules => "Pkg_J",
        };
        fixed.to_owned()
    }

    /// Whether a column group includes this column. None has CCD or CCX: parsers treat unknown columns as numbers.
    fn is_in(self, group: &str) -> bool {
        match group {
            _ if matches!(self, Ccd | Ccx) => false,
            "all" => true,
            "topology" => (Package..=Cpu).contains(&self),
            "frequency" => (AverageMhz..=TscMhz).contains(&self),
            "power" => self >= CoreWatts,
            "idle" | "sysfs" | "swidle" | "cpuidle" => matches!(self, Entries(_) | Residency(_)),
            "pct_idle" => matches!(self, Residency(_)),
            "other" => matches!(self, Ipc | Irq),
            _ => false,
        }
    }

    /// Whether the machine has this column, by turbostat's rules for the topology.
    pub fn exists(self, topology: &Topology, host: &Host) -> bool {
        let sources = &host.sources;
        let cpus = &topology.inventory().cpus;
        let has_clock = sources.clock.used.as_deref().is_some_and(|source| source != "proc");
        let nodes_in = |socket| topology.nodes_of(topology.cpus_of(socket)).len();
        match self {
            Package => topology.count(Level::Socket) > 1,
            Die => cpus.iter().any(|cpu| cpu.die.and_then(|die| die.kernel_id) > Some(0)),
            Ccd => topology.count(Level::Ccd) > 0,
            Ccx => topology.count(Level::Ccx) > 0,
            Node => topology.parts(Level::Socket).any(|socket| nodes_in(socket) > 1),
            Core => cpus.iter().any(|cpu| cpu.core.and_then(|core| core.kernel_id) > Some(0)),
            Apic | X2apic => cpus.iter().all(|cpu| cpu.apic_id.is_some()),
            AverageMhz | BusyMhz | TscMhz => has_clock,
            Busy => sources.clock.used.is_some(),
            Ipc => sources.ipc.used.is_some(),
            CoreWatts | CoreJoules => sources.core_power.used.is_some(),
            SocketWatts | SocketJoules => sources.power.used.is_some(),
            Usec | TimeOfDay | Cpu | Irq | Entries(_) | Residency(_) => true,
        }
    }
}

/// The flags that decide on the columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatColumnArgs {
    /// In the order given, each with its comma list.
    pub steps: Vec<(ColumnVisibilityChange, String)>,
    pub joules: bool,
    pub summary_only: bool,
}

impl StatColumnArgs {
    pub fn columns(&self, states: &[Text]) -> Vec<Column> {
        let first_show = self.steps.iter().position(|(action, _)| *action == ColumnVisibilityChange::Show);
        let is_chosen = |column: &Column| {
            let by_default =
                first_show.is_none() && !matches!(column, Ccd | Ccx) && !names(OFF_BY_DEFAULT, *column, states);
            let mut steps = self.steps[first_show.unwrap_or(0)..].iter();
            steps
                .rfind(|(_, list)| names(list, *column, states))
                .map_or(by_default, |(action, _)| *action != ColumnVisibilityChange::Hide)
        };
        let applies = |column: &Column| match column {
            Package | Die | Ccd | Ccx | Node | Core | Cpu => !self.summary_only,
            CoreWatts | SocketWatts => !self.joules,
            CoreJoules | SocketJoules => self.joules,
            _ => true,
        };
        Column::all(states.len()).filter(applies).filter(is_chosen).collect()
    }

    /// The names given to `--show` that match none of these columns.
    pub fn unmet(&self, columns: &[Column], states: &[Text]) -> Vec<&str> {
        let shown = self
            .steps
            .iter()
            .filter(|(action, _)| *action == ColumnVisibilityChange::Show)
            .flat_map(|(_, list)| list.split(','));
        shown.filter(|name| !columns.iter().any(|&column| names(name, column, states))).collect()
    }
}

fn names(list: &str, column: Column, states: &[Text]) -> bool {
    let heading = column.heading(states);
    list.split(',').map(str::trim).any(|name| name.eq_ignore_ascii_case(&heading) || column.is_in(&name.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::ColumnVisibilityChange::*;
    use super::*;

    /// The expected headers are turbostat 2022.10.04's, with IPC.
    #[test]
    fn flags_select_the_same_columns_as_in_turbostat() {
        let states = ["POLL", "C1_ACPI", "C2-X"].map(Text::from);
        let header = |steps: &[(ColumnVisibilityChange, &str)], joules, summary_only| {
            let steps = steps.iter().map(|&(action, list)| (action, list.into())).collect();
            let columns = StatColumnArgs { steps, joules, summary_only }.columns(&states);
            columns.iter().map(|column| column.heading(&states)).collect::<Vec<_>>().join(" ")
        };
        let of = |steps| header(steps, false, false);
        assert_eq!(of(&[(Show, "idle,Busy%"), (Show, "Core")]), "Core Busy% POLL C1ACPI C2 POLL% C1ACPI% C2%");
        assert_eq!(of(&[(Show, "CPU"), (Enable, "usec")]), "usec CPU");
        assert_eq!(of(&[(Enable, "usec"), (Hide, "CPU"), (Show, "cpu, ccd")]), "CCD CPU");
        assert_eq!(of(&[(Hide, "frequency,sysfs,other,foo")]), "Package Die Node Core CPU CorWatt PkgWatt");
        assert_eq!(
            header(&[(Show, "all"), (Hide, "idle,frequency")], true, true),
            "usec Time_Of_Day_Seconds APIC X2APIC IPC IRQ Cor_J Pkg_J"
        );
    }
}
