//! The Devices tab: NICs, GPUs and drives by node, with their links, their interrupts and their virtual functions.

use ratatui::text::{Line, Span};

use super::panel::above_history;
use super::{View, ViewContext, entries};
use crate::change::IrqRequest;
use crate::ids::{CpuSet, IrqId};
use crate::model::{Figures, IrqGroup, hardware_summary};
use crate::sample::{Irq, PciDevice, VirtualFunction};
use crate::sysfs::setting::MANAGED;
use crate::text::{ABSENT, Text, count, or_absent, per_second, wrap};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, Table, in_full, shorten_list, styled, text};
use crate::tui::widgets::{GroupList, GroupPosition};

const PANEL_ROWS: usize = 6;

/// A device's address or, for interrupts without a device, their common name.
type GroupKey = String;
type Position = GroupPosition<GroupKey, Member>;

#[derive(Clone, PartialEq)]
enum Member {
    Irq(IrqId),
    /// By its address. Its row stands for its interrupts too.
    VirtualFunction(Text),
}

#[derive(Clone, Copy, PartialEq)]
enum DeviceColumn {
    Name,
    Node,
    Kind,
    Address,
    Model,
    Link,
    MaxLink,
    Count,
    Rate,
    Cpus,
    Die,
    Nodes,
    Allowed,
    Remark,
}

#[derive(Default)]
pub struct DeviceView {
    list: GroupList<GroupKey, Member>,
    /// While false, the cursor follows the busiest device.
    is_user_selected: bool,
}

fn page_rows(context: ViewContext<'_>) -> usize {
    context.area.height.saturating_sub(1 + PANEL_ROWS).max(1)
}

fn key<'a>(group: &IrqGroup<'a>) -> &'a str {
    group.address.map_or(group.name, |address| address)
}

fn address_of(line: &Irq) -> Option<&Text> {
    line.device.as_ref().map(|device| &device.address)
}

fn members(group: &IrqGroup<'_>) -> Vec<Member> {
    let own = group.lines.iter().filter(|line| address_of(line) == group.address).map(|line| Member::Irq(line.id));
    let functions = group.pci.iter().flat_map(|pci| &pci.virtual_functions);
    own.chain(functions.map(|function| Member::VirtualFunction(function.address.clone()))).collect()
}

/// The device, the virtual function or the single interrupt that a row shows.
struct DeviceRow<'a> {
    group: &'a IrqGroup<'a>,
    line: Option<&'a Irq>,
    function: Option<&'a VirtualFunction>,
    lines: Vec<&'a Irq>,
}

impl<'a> DeviceRow<'a> {
    fn at((group_key, member): &Position, groups: &'a [IrqGroup<'a>]) -> Option<Self> {
        let group = groups.iter().find(|group| key(group) == group_key)?;
        let mut row = Self { group, line: None, function: None, lines: group.lines.clone() };
        match member {
            Some(Member::Irq(irq)) => {
                row.lines.retain(|line| line.id == *irq);
                row.line = Some(*row.lines.first()?);
            }
            Some(Member::VirtualFunction(address)) => {
                row.lines.retain(|line| address_of(line) == Some(address));
                row.function = Some(group.pci?.virtual_functions.iter().find(|it| it.address == *address)?);
            }
            None => {}
        }
        Some(row)
    }

    fn is_member(&self) -> bool {
        self.line.is_some() || self.function.is_some()
    }

    fn name(&self) -> String {
        match (self.line, self.function) {
            (Some(line), _) => format!("{} {}", line.id, line.name),
            (_, Some(function)) => format!("VF {}", function.names.first().unwrap_or(&function.address)),
            _ => self.group.name.to_owned(),
        }
    }

    fn address(&self) -> Option<&Text> {
        self.function.map(|function| &function.address).or(self.group.address)
    }

    /// Where those that fire land or, if none does, where all would.
    fn lands_on(&self) -> CpuSet {
        if self.is_member() {
            CpuSet::union_of(self.lines.iter().map(|line| &line.lands_on))
        } else {
            self.group.lands_on.clone()
        }
    }

    fn rate(&self, figures: &Figures) -> Option<f64> {
        self.lines.iter().filter_map(|line| figures.irq_rate(line.id)).reduce(|sum, rate| sum + rate)
    }

    fn allowed(&self, figures: &Figures) -> String {
        let allowed = CpuSet::union_of(self.lines.iter().filter_map(|line| line.allowed.as_ref()));
        if allowed.is_empty() { ABSENT.to_owned() } else { figures.topology().describe(&allowed) }
    }

    fn managed(&self) -> usize {
        self.lines.iter().filter(|line| line.is_managed).count()
    }

    /// Whether a movable, active interrupt is handled outside its device's node.
    fn is_remote(&self, figures: &Figures) -> bool {
        let is_active = |line: &Irq| figures.irq_rate(line.id) > Some(0.0);
        self.lines.iter().any(|line| !line.is_managed && figures.is_remote(line) && is_active(line))
    }

    /// A guest's links are made up.
    fn is_degraded(&self, figures: &Figures) -> bool {
        let has_slow_link = self.group.pci.is_some_and(|pci| pci.degraded_link().is_some());
        has_slow_link && !self.is_member() && !figures.topology().processor().is_virtual()
    }
}

fn columns(context: ViewContext<'_>) -> Vec<Column<DeviceColumn>> {
    use DeviceColumn::*;
    let figures = context.figures;
    let devices = context.figures.sample.system.devices();
    let mut columns = vec![
        Column::left(Name, "Device", 21)
            .up_to(32)
            .help("A device, which unfolds into its interrupts and virtual functions"),
        Column::left(Node, "Node", 4).rank(1).help("The NUMA node that it is attached to"),
        Column::left(Kind, "Kind", 7).rank(7).help("NIC, GPU, NVMe drive or storage controller"),
        Column::left(Address, "Address", 12).rank(11).help("Its PCI address"),
        Column::left(Model, "Model", 20).up_to(44).rank(8).help("Its name, by the device itself or by pci.ids"),
        Column::left(Link, "Link", 9).rank(3).help("The PCIe generation and the lanes that it uses now"),
        Column::left(MaxLink, "Card max", 8).rank(6).help("The best link that the device supports"),
        Column::right(Count, "IRQs", 4).rank(10).help("The number of its interrupts"),
        Column::right(Rate, "Rate/s", 6).help("Interrupts in a second"),
        Column::left(Cpus, "Active CPUs", 11).indented().up_to(24).rank(2).help("The CPUs that handle them"),
        Column::left(Die, figures.topology().die_level().title(), 5).up_to(12).rank(9).help("Where those CPUs are"),
        Column::left(Nodes, "On node", 7).rank(7).help("The nodes of those CPUs"),
        Column::left(Allowed, "Allowed", 12).up_to(24).rank(12).help("The CPUs that may handle them"),
        Column::left(Remark, "", 8).rank(4),
    ];
    let has_nodes = figures.topology().nodes().len() > 1;
    columns.retain(|column| match column.key {
        Node | Nodes if !has_nodes => false,
        Name | Node | Address | Remark => true,
        Kind | Model => !devices.is_empty(),
        Link => devices.iter().any(|device| !hardware_summary::link(device).is_empty()),
        MaxLink => devices.iter().any(|device| !device.links.is_empty()),
        Count | Rate | Cpus | Die | Nodes | Allowed => !figures.irqs().is_empty(),
    });
    columns
}

impl DeviceView {
    /// What a move from here would apply to.
    pub fn target(&self, context: ViewContext<'_>) -> Option<IrqRequest> {
        let groups = context.figures.irq_groups();
        let lines = DeviceRow::at(self.list.selected()?, &groups)?.lines;
        (!lines.is_empty())
            .then(|| IrqRequest { irqs: lines.iter().map(|line| line.id).collect(), cpus: CpuSet::default() })
    }

    fn rows(&self, groups: &[IrqGroup<'_>]) -> Vec<Position> {
        self.list.rows(groups.iter().map(|group| (key(group).to_owned(), members(group))))
    }

    fn cells(
        &self,
        place: &Position,
        row: DeviceRow<'_>,
        context: ViewContext<'_>,
    ) -> impl Fn(&Column<DeviceColumn>) -> Vec<Span<'static>> {
        use DeviceColumn::*;
        let ViewContext { figures, theme, .. } = context;
        let topology = figures.topology();
        let is_selected = self.list.is_on(place);
        let lands_on = row.lands_on();
        let lead = if row.is_member() || !members(row.group).is_empty() { self.list.lead(place) } else { "  " };
        let list = |list: String, width| text(shorten_list(&list, width));
        let pci = row.group.pci;
        let of_device = move |describe: fn(&PciDevice) -> String| text(pci.map(describe).unwrap_or_default());
        move |column| match column.key {
            Name => styled(format!("{lead}{}", row.name()), theme.selected_if(is_selected)),
            Node | Kind | Model | Link | MaxLink if row.is_member() => text(""),
            Address | Count if row.line.is_some() => text(""),
            Count | Rate | Allowed if row.lines.is_empty() => text(""),
            Node => text(or_absent(row.group.node)),
            Kind => of_device(|pci| pci.kind().label().to_owned()),
            Address => styled(row.address().map_or("", |address| address), theme.dim()),
            Model => of_device(|pci| pci.model.as_deref().unwrap_or_default().to_owned()),
            Link => of_device(hardware_summary::link),
            MaxLink => of_device(hardware_summary::max_link),
            Count => styled(row.lines.len(), theme.dim()),
            Rate => text(per_second(row.rate(figures))),
            Cpus => list(lands_on.to_string(), column.width),
            Die => list(topology.numbers_of(topology.die_level(), &lands_on).to_string(), column.width),
            Nodes => list(topology.nodes_of(&lands_on).to_string(), column.width),
            Allowed => list(row.allowed(figures), column.width),
            Remark if row.is_degraded(figures) => styled("degraded", theme.warning()),
            Remark if row.is_remote(figures) => styled("remote", theme.warning()),
            Remark => styled(if row.managed() * 2 > row.lines.len() { "managed" } else { "" }, theme.dim()),
        }
    }
}

fn panel(row: &DeviceRow<'_>, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let figures = context.figures;
    let title = [
        row.line.map(|line| format!("IRQ {} {}", line.id, line.name)),
        row.function.map(|_| row.name()),
        Some(row.group.name.to_owned()),
        row.address().map(Text::to_string).filter(|address| address != row.group.name),
        row.group.node.map(|node| format!("on node {node}")),
        row.group.pci.and_then(|pci| Some(pci.model.as_ref()?.to_string())),
    ];
    let mut lines = vec![context.rule(title)];
    if let Some(pci) = row.group.pci {
        let (names, driver) = row.function.map_or((&pci.names, &pci.driver), |it| (&it.names, &it.driver));
        let own = [
            ("Kind", Some(pci.kind().label().to_owned())),
            ("Driver", driver.as_ref().map(Text::to_string)),
            ("Names", (!names.is_empty()).then(|| Vec::from_iter(names.iter().map(|name| &**name)).join(" "))),
            ("VFs", Some(pci.virtual_functions.len()).filter(|&functions| functions > 0).map(|it| it.to_string())),
        ];
        let place = [
            ("Slot max", pci.links.first().and_then(|link| link.slot).map(|slot| slot.to_string())),
            ("Local CPUs", pci.cpus.as_ref().map(|cpus| figures.topology().describe_in_full(cpus))),
        ];
        lines.extend([context.facts(&own), context.facts(&place)]);
    }
    if !row.lines.is_empty() {
        let allowed = row.allowed(figures);
        let note = note_on_moving(row, figures);
        lines.push(context.facts(&[("Allowed", Some(allowed)), ("Active CPUs", Some(row.lands_on().to_string()))]));
        lines.extend(wrap(&note, context.area.width).into_iter().map(|line| Line::from(line.to_owned())));
    }
    lines
}

fn note_on_moving(row: &DeviceRow<'_>, figures: &Figures) -> String {
    match (row.managed(), row.lines.len()) {
        (managed, all) if managed == all => format!("It cannot be moved: {MANAGED}."),
        _ if figures.sample.system.irqbalance_runs() => {
            "irqbalance is running and may move it again within 10 s.".to_owned()
        }
        (0, _) => String::new(),
        (managed, all) => {
            format!("The kernel manages {managed} of its {}; the others can be moved.", count(all, "IRQ"))
        }
    }
}

impl View for DeviceView {
    fn scope(&self) -> KeyScope {
        KeyScope::Devices
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        self.is_user_selected = true;
        self.list.act(action, &self.rows(&context.figures.irq_groups()), page_rows(context));
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        self.is_user_selected = true;
        self.list.click(x, y, &self.rows(&context.figures.irq_groups()), page_rows(context));
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        let groups = context.figures.irq_groups();
        if !self.is_user_selected {
            let rates = groups.iter().rev().filter_map(|group| Some((group.per_second?, key(group))));
            self.list.select(rates.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, key)| key.to_owned()));
            self.is_user_selected = self.list.selected().is_some();
        }
        self.list.refresh(&self.rows(&groups), page_rows(context));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let groups = context.figures.irq_groups();
        let sample = &context.figures.sample;
        if groups.is_empty() {
            let note = "This sample has no devices or interrupts: the machine lists none, or they were not read.";
            let note =
                if sample.time.is_none() { "The sysroot has no PCI devices and no /proc/interrupts." } else { note };
            return context.notice(note);
        }
        let table = Table::fit(columns(context), context.area.width);
        let page = page_rows(context);
        let rows = self.rows(&groups);
        let row = |place| {
            let cells = self.cells(place, DeviceRow::at(place, &groups)?, context);
            Some(table.row(context.theme.bold_if(self.list.is_on(place)), cells))
        };
        let rows = self.list.visible(&rows, page).iter().filter_map(row);
        let selected = self.list.selected().and_then(|place| DeviceRow::at(place, &groups));
        let list = [table.header(None, context.theme)].into_iter().chain(rows).collect();
        let mut lines =
            above_history(list, 1 + page, &selected.as_ref().map(DeviceRow::lands_on).unwrap_or_default(), context);
        lines.extend(selected.iter().flat_map(|row| panel(row, context)));
        lines
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let remarks = entries([
            ("remote", "Its interrupts are handled on another node than its own; p moves them"),
            ("managed", "The kernel places these interrupts itself"),
            ("degraded", "The link is slower than both of its ends support"),
        ]);
        [Table::fit(columns(context), context.area.width).explanations(), remarks].concat()
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let groups = context.figures.irq_groups();
        let cells = |place| Some(self.cells(place, DeviceRow::at(place, &groups)?, context));
        self.list.selected().and_then(cells).map_or_else(Vec::new, |cells| in_full(columns(context), cells))
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.list.position(self.rows(&context.figures.irq_groups()).len(), page_rows(context))
    }
}
