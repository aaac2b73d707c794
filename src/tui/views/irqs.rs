//! The IRQs tab: each device's interrupts, the CPUs that handle them, and the device's node.

use ratatui::text::Line;

use super::{View, ViewContext};
use crate::change::{IrqRequest, MANAGED};
use crate::ids::{CpuSet, IrqId};
use crate::model::{Figures, IrqGroup};
use crate::sample::{Device, Irq};
use crate::text::{ABSENT, count, or_absent, per_second, wrap};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, Table, shorten_list, styled, text};
use crate::tui::widgets::{self, GroupList, GroupPosition};

const PANEL_ROWS: usize = 4;

type GroupKey = (String, Option<Device>);

#[derive(Clone, Copy, PartialEq)]
enum IrqColumn {
    Name,
    Address,
    DeviceNode,
    Count,
    Rate,
    Cpus,
    Die,
    Nodes,
    Allowed,
    Remark,
}

#[derive(Default)]
pub struct IrqView {
    list: GroupList<GroupKey, IrqId>,
    /// While false, the cursor follows the busiest device.
    is_user_selected: bool,
}

fn page_rows(context: ViewContext<'_>) -> usize {
    context.area.height.saturating_sub(1 + PANEL_ROWS).max(1)
}

fn key(group: &IrqGroup<'_>) -> GroupKey {
    (group.name.to_owned(), group.device.cloned())
}

/// The device or single interrupt that a row shows.
struct IrqRow<'a> {
    group: &'a IrqGroup<'a>,
    /// None for a whole device.
    line: Option<&'a Irq>,
    lines: Vec<&'a Irq>,
}

impl<'a> IrqRow<'a> {
    fn at(((name, device), irq): &GroupPosition<GroupKey, IrqId>, groups: &'a [IrqGroup<'a>]) -> Option<Self> {
        let group = groups.iter().find(|group| (group.name, group.device) == (name, device.as_ref()))?;
        let lines: Vec<&Irq> =
            group.lines.iter().copied().filter(|line| irq.is_none_or(|irq| irq == line.id)).collect();
        let first = *lines.first()?;
        Some(Self { group, line: irq.map(|_| first), lines })
    }

    fn lands_on(&self) -> &CpuSet {
        self.line.map_or(&self.group.lands_on, |line| &line.lands_on)
    }

    fn rate(&self, figures: &Figures) -> Option<f64> {
        self.line.map_or(self.group.per_second, |line| figures.irq_rate(line.id))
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
}

fn table(context: ViewContext<'_>) -> Table<IrqColumn> {
    let columns = vec![
        Column::left(IrqColumn::Name, "Device", 21).up_to(40),
        Column::left(IrqColumn::Address, "Address", 12).rank(8),
        Column::left(IrqColumn::DeviceNode, "Node", 4).rank(2),
        Column::right(IrqColumn::Count, "IRQs", 4).rank(6),
        Column::right(IrqColumn::Rate, "Rate/s", 6),
        Column::left(IrqColumn::Cpus, "Active CPUs", 12).indented().up_to(30).rank(1),
        Column::left(IrqColumn::Die, context.figures.topology().die_level().title(), 5).up_to(12).rank(4),
        Column::left(IrqColumn::Nodes, "On node", 7).rank(3),
        Column::left(IrqColumn::Allowed, "Allowed", 12).up_to(24).rank(7),
        Column::left(IrqColumn::Remark, "", 7).rank(5),
    ];
    Table::fit(columns, context.area.width)
}

impl IrqView {
    /// What a move from here would apply to.
    pub fn target(&self, context: ViewContext<'_>) -> Option<IrqRequest> {
        let groups = context.figures.irq_groups();
        let irqs = IrqRow::at(self.list.selected.as_ref()?, &groups)?.lines.iter().map(|line| line.id).collect();
        Some(IrqRequest { irqs, cpus: CpuSet::default() })
    }

    fn rows(&self, groups: &[IrqGroup<'_>]) -> Vec<GroupPosition<GroupKey, IrqId>> {
        self.list.rows(groups.iter().map(|group| (key(group), group.lines.iter().map(|line| line.id).collect())))
    }

    fn row(
        &self,
        place: &GroupPosition<GroupKey, IrqId>,
        row: &IrqRow<'_>,
        table: &Table<IrqColumn>,
        context: ViewContext<'_>,
    ) -> Line<'static> {
        let ViewContext { figures, theme, .. } = context;
        let topology = figures.topology();
        let device = row.group.device;
        let is_selected = self.list.is_selected(place);
        let name = row.line.map_or_else(|| row.group.name.to_owned(), |line| format!("{} {}", line.id, line.name));
        let list = |list: String, width| text(shorten_list(&list, width));
        table.row(if is_selected { theme.bold() } else { theme.plain() }, |column| match column.key {
            IrqColumn::Name => styled(format!("{}{name}", self.list.lead(place)), theme.selected_if(is_selected)),
            IrqColumn::Address | IrqColumn::DeviceNode | IrqColumn::Count if row.line.is_some() => text(""),
            IrqColumn::Address => styled(device.map_or("", |device| &device.address), theme.dim()),
            IrqColumn::DeviceNode => text(or_absent(device.and_then(|device| device.node))),
            IrqColumn::Count => styled(row.lines.len(), theme.dim()),
            IrqColumn::Rate => text(per_second(row.rate(figures))),
            IrqColumn::Cpus => list(row.lands_on().to_string(), column.width),
            IrqColumn::Die => list(topology.numbers_of(topology.die_level(), row.lands_on()).to_string(), column.width),
            IrqColumn::Nodes => list(topology.nodes_of(row.lands_on()).to_string(), column.width),
            IrqColumn::Allowed => list(row.allowed(figures), column.width),
            IrqColumn::Remark if row.is_remote(figures) => styled("remote", theme.warning()),
            IrqColumn::Remark => styled(if row.managed() * 2 > row.lines.len() { "managed" } else { "" }, theme.dim()),
        })
    }
}

fn panel(row: &IrqRow<'_>, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { figures, theme, area, .. } = context;
    let device = row.group.device;
    let title = [
        row.line.map(|line| format!("IRQ {} {}", line.id, line.name)),
        Some(row.group.name.to_owned()),
        device.map(|device| device.address.to_string()),
        device.and_then(|device| Some(format!("on node {}", device.node?))),
    ];
    let facts = [("Allowed", row.allowed(figures)), ("Active CPUs", row.lands_on().to_string())];
    let is_balanced = figures.sample.system.irqbalance_runs();
    let note = match (row.managed(), row.lines.len()) {
        (managed, all) if managed == all => format!("It cannot be moved: {MANAGED}."),
        _ if is_balanced => "irqbalance is running and may move it again within 10 s.".to_owned(),
        (0, _) => String::new(),
        (managed, all) => {
            format!("The kernel manages {managed} of its {}; the others can be moved.", count(all, "IRQ"))
        }
    };
    let mut lines = vec![context.rule(title), widgets::facts(facts, area.width, theme)];
    lines.extend(wrap(&note, area.width).into_iter().map(|line| Line::from(line.to_owned())));
    lines
}

impl View for IrqView {
    fn scope(&self) -> KeyScope {
        KeyScope::Irqs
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
            self.list.selected = None;
        }
        self.is_user_selected |= groups.iter().any(|group| group.per_second.is_some());
        self.list.refresh(&self.rows(&groups), page_rows(context));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let (groups, sample) = (context.figures.irq_groups(), &context.figures.sample);
        if groups.is_empty() {
            let note = "This sample has no interrupts: /proc/interrupts lists none, or it was not read.";
            let note = if sample.time.is_none() { "The sysroot has no /proc/interrupts." } else { note };
            return context.notice(note);
        }
        let table = table(context);
        let page = page_rows(context);
        let rows = self.rows(&groups);
        let row = |place| Some(self.row(place, &IrqRow::at(place, &groups)?, &table, context));
        let rows = self.list.visible(&rows, page).iter().filter_map(row);
        let mut lines = widgets::padded([table.header(None, context.theme)].into_iter().chain(rows), 1 + page);
        let selected = self.list.selected.as_ref().and_then(|place| IrqRow::at(place, &groups));
        lines.extend(selected.iter().flat_map(|row| panel(row, context)));
        lines
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.list.position(self.rows(&context.figures.irq_groups()).len(), page_rows(context))
    }
}
