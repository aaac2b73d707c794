//! The picker: the tree with check boxes, and a preview that stays in view.

mod preview;
mod target;

use ratatui::text::Line;

pub use self::preview::warnings_page;
pub use self::target::Target;
use super::outline::{Item, Outline, Row};
use super::{View, ViewContext, tree};
use crate::ids::CpuSet;
use crate::model::{ProcessFigures, metric};

use crate::text::percent;
use crate::tui::keys::{Action, KeyScope, PickerOption};
use crate::tui::widgets::table::{Column, Table, shorten_list, styled, text};
use crate::tui::widgets::{self, ViewSize, graph};

/// CCDs are what people pin to, so a socket's are shown even if that takes some scrolling.
const OVERFLOW: usize = 9;
const BOX_WIDTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Box,
    Name,
    Cpus,
    Node,
    Busy,
    Bar,
    Threads,
    Pages,
}

pub struct Picker {
    pub target: Target,
    outline: Outline,
}

fn page(room: ViewSize) -> usize {
    room.height.saturating_sub(1 + preview::ROWS).max(1)
}

impl Picker {
    pub fn new(target: Target) -> Self {
        Self { target, outline: Outline::overflowing_by(OVERFLOW) }
    }

    fn toggle(&mut self, switch: PickerOption) {
        let Target::Threads(request) = &mut self.target else { return };
        match switch {
            PickerOption::Migrate => (request.migrate, request.shared) = (!request.migrate, false),
            PickerOption::Shared => (request.migrate, request.shared) = (true, !request.shared),
            PickerOption::Children => request.children = !request.children && request.thread.is_none(),
            PickerOption::Spread => request.spread = !request.spread,
        }
    }

    fn tick(&mut self, context: ViewContext<'_>) {
        let (ticked, cpus) = (self.target.cpus(), self.cpus(context));
        self.target.choose(if cpus.is_subset(ticked) { ticked - &cpus } else { ticked | &cpus });
    }

    fn table(&self, context: ViewContext<'_>) -> Table<Kind> {
        let topology = context.figures.topology();
        let mut columns = vec![
            Column::left(Kind::Box, "", BOX_WIDTH),
            Column::left(Kind::Name, "", Outline::label_width(topology)),
            Column::left(Kind::Cpus, "CPUs", tree::cpus_width(topology)).up_to(22).rank(3),
            Column::left(Kind::Node, "Node", if topology.nodes().len() > 10 { 5 } else { 4 }).rank(4),
            Column::right(Kind::Busy, "Busy%", 5).rank(1),
            Column::left(Kind::Bar, "", 7).up_to(20).rank(5),
            Column::right(Kind::Threads, "Threads", 7).rank(6),
            Column::right(Kind::Pages, "Pages", 6).rank(2),
        ];
        columns.retain(|column| self.target.request().is_some() || !matches!(column.kind, Kind::Threads | Kind::Pages));
        Table::fit(columns, context.room.width)
    }

    fn row(
        &self,
        row: Row,
        subject: Option<&ProcessFigures>,
        table: &Table<Kind>,
        context: ViewContext<'_>,
    ) -> Line<'static> {
        let ViewContext { figures, theme, .. } = context;
        let topology = figures.topology();
        let cpus = row.item.online(topology);
        let busy = row.item.usage(figures).and_then(|usage| metric::BUSY.value(&usage));
        let is_selected = row.item == self.outline.selected;
        table.row(if is_selected { theme.strong() } else { theme.plain() }, |column| match column.kind {
            Kind::Box if cpus.is_empty() => text(""),
            Kind::Box if cpus.is_subset(self.target.cpus()) => styled("[x]", theme.accent()),
            Kind::Box if cpus.intersects(self.target.cpus()) => styled("[-]", theme.accent()),
            Kind::Box => styled("[ ]", theme.quiet()),
            Kind::Name => styled(
                row.lead() + &row.item.label(topology),
                if is_selected { theme.selected() } else { theme.plain() },
            ),
            Kind::Cpus => styled(shorten_list(&row.item.cpu_list(topology), column.width), theme.quiet()),
            Kind::Node => styled(row.item.node_list(topology, column.width), theme.quiet()),
            Kind::Busy => text(if cpus.is_empty() { String::new() } else { percent(busy, 1) }),
            Kind::Bar => vec![graph::load_bar(busy, column.width, theme)],
            Kind::Threads => {
                let threads = subject.into_iter().flat_map(|subject| subject.process.threads());
                let here = threads.filter(|thread| cpus.contains(thread.cpu)).count();
                styled(if here == 0 { String::new() } else { here.to_string() }, theme.accent())
            }
            Kind::Pages => styled(
                subject.and_then(|subject| pages_near(row.item, subject, context)).unwrap_or_default(),
                theme.memory(),
            ),
        })
    }
}

/// The share of the process's own pages that is on the nodes of a row.
fn pages_near(item: Item, subject: &ProcessFigures, context: ViewContext<'_>) -> Option<String> {
    let topology = context.figures.topology();
    let nodes = match item {
        Item::Node(node) => crate::ids::NodeSet::single(node),
        _ => topology.nodes_of(&item.online(topology)),
    };
    let shares = subject.node_shares(topology);
    let near: f64 = shares.iter().filter(|share| nodes.contains(share.node)).filter_map(|share| share.own_pct).sum();
    (near >= 0.5).then(|| format!("{near:.0}%"))
}

impl View for Picker {
    fn scope(&self) -> KeyScope {
        KeyScope::Picker
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        match action {
            Action::Tick => self.tick(context),
            Action::Toggle(switch) => self.toggle(switch),
            _ => self.outline.act(action, context.figures, page(context.room)),
        }
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        let in_name = x.checked_sub(BOX_WIDTH + 1);
        let is_on_row =
            y.checked_sub(1).is_some_and(|y| self.outline.click(in_name, y, context.figures, page(context.room)));
        if is_on_row && in_name.is_none() {
            self.tick(context);
        }
    }

    fn settle(&mut self, context: ViewContext<'_>) {
        self.outline.settle(context.figures, page(context.room));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let (table, page) = (self.table(context), page(context.room));
        let subject = self.target.request().and_then(|request| context.figures.process(*request.processes.first()?));
        let rows =
            self.outline.visible(context.figures, page).into_iter().map(|row| self.row(row, subject, &table, context));
        let mut lines =
            widgets::padded([table.header(None, context.theme)].into_iter().chain(rows).collect(), 1 + page);
        lines.extend(preview::lines(&self.target, context));
        lines
    }

    fn remark(&self, context: ViewContext<'_>) -> Option<String> {
        self.outline.position(context.figures, page(context.room))
    }

    fn cpus(&self, context: ViewContext<'_>) -> CpuSet {
        self.outline.selected.online(context.figures.topology())
    }
}
