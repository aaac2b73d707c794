//! The foldable tree, with the NUMA nodes below it. The Tree tab and the picker each have one.

use std::borrow::Cow;
use std::collections::BTreeSet;

use unicode_width::UnicodeWidthStr;

use crate::ids::{CpuSet, NodeId};
use crate::model::{Figures, MetricColumn, Usage};
use crate::topology::{Level, Part, Topology};
use crate::tui::keys::Action;
use crate::tui::motion::Motion;
use crate::tui::widgets::ListScroll;
use crate::tui::widgets::table::{SortOrder, shorten_list};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutlineItem {
    Part(Part),
    /// CPUs that have never been online, so their place in the topology is unknown.
    Unplaced,
    Nodes,
    Node(NodeId),
}

impl OutlineItem {
    pub fn label(self) -> String {
        match self {
            Self::Part(part) => part.to_string(),
            Self::Unplaced => "Offline".to_owned(),
            Self::Nodes => "NUMA nodes".to_owned(),
            Self::Node(node) => format!("Node {node}"),
        }
    }

    /// Its CPUs, including offline ones.
    pub fn cpus(self, topology: &Topology) -> CpuSet {
        match self {
            Self::Part(part) => topology.cpus_of(part).clone(),
            Self::Unplaced => &topology.inventory().present - &topology.placed(),
            Self::Nodes => CpuSet::default(),
            Self::Node(node) => topology.node(node).map(|node| node.cpus.clone()).unwrap_or_default(),
        }
    }

    pub fn online(self, topology: &Topology) -> CpuSet {
        &self.cpus(topology) & topology.online()
    }

    /// The text for the CPUs column.
    pub fn cpu_list(self, topology: &Topology) -> String {
        match (self, self.online(topology)) {
            (Self::Unplaced | Self::Nodes, _) => self.cpus(topology).to_string(),
            (_, online) if !online.is_empty() => online.to_string(),
            _ if self.cpus(topology).is_empty() => "no CPUs".to_owned(),
            _ => "offline".to_owned(),
        }
    }

    pub fn node_list(self, topology: &Topology, cells: usize) -> String {
        match self {
            Self::Part(part) => shorten_list(&topology.nodes_of(topology.cpus_of(part)).to_string(), cells),
            Self::Node(node) => node.to_string(),
            Self::Unplaced | Self::Nodes => String::new(),
        }
    }

    pub fn usage(self, figures: &Figures) -> Option<Cow<'_, Usage>> {
        match self {
            Self::Part(part) => Some(Cow::Borrowed(figures.usage(measured_part(part, figures.topology())))),
            Self::Node(_) => Some(Cow::Owned(figures.usage_of(&self.cpus(figures.topology())))),
            Self::Unplaced | Self::Nodes => None,
        }
    }

    /// A level that only repeats the one above or below it gets no rows.
    pub fn children(self, topology: &Topology) -> Vec<Self> {
        match self {
            Self::Part(part) => match *topology.rows_below(part) {
                [only] if only.level() < Level::Cpu && topology.cpus_of(only) == topology.cpus_of(part) => {
                    Self::Part(only).children(topology)
                }
                ref parts => parts.iter().map(|&part| Self::Part(shown_as(part, topology))).collect(),
            },
            Self::Nodes => topology.nodes().iter().map(|node| Self::Node(node.id)).collect(),
            Self::Unplaced | Self::Node(_) => Vec::new(),
        }
    }
}

/// A part with one CPU is shown as that CPU.
fn shown_as(part: Part, topology: &Topology) -> Part {
    let cpus = topology.cpus_of(part);
    cpus.first().filter(|_| cpus.len() == 1 && part != Part::Machine).map_or(part, Part::Cpu)
}

/// The row of a machine with one socket has that socket's limits, and the row of a core's only CPU has its power.
fn measured_part(part: Part, topology: &Topology) -> Part {
    let same = match part {
        Part::Machine => topology.parts(Level::Socket).next(),
        Part::Cpu(cpu) => topology.containing(cpu, Level::Core),
        _ => None,
    };
    same.filter(|&same| topology.cpus_of(same) == topology.cpus_of(part)).unwrap_or(part)
}

#[derive(Clone, Copy, Debug)]
pub struct OutlineRow {
    pub item: OutlineItem,
    pub indent: usize,
    /// None for a row without children.
    pub is_open: Option<bool>,
}

impl OutlineRow {
    /// The indentation and the fold mark.
    pub fn lead(self) -> String {
        " ".repeat(self.indent) + self.is_open.map_or("  ", |is_open| if is_open { "▾ " } else { "▸ " })
    }
}

/// The cursor, folds and sort order of a topology tree.
pub struct Outline {
    pub selected: OutlineItem,
    /// The order of siblings. None sorts them by number.
    pub order: Option<SortOrder<MetricColumn>>,
    open: BTreeSet<OutlineItem>,
    scroll: ListScroll,
    /// The height that the automatic folding was last computed for. Unused once the user folds a row.
    fitted_to: Option<usize>,
    is_user_folded: bool,
    /// The number of rows that automatic unfolding may add beyond those that fit.
    overflow: usize,
}

impl Default for Outline {
    fn default() -> Self {
        Self::overflowing_by(0)
    }
}

impl Outline {
    pub fn overflowing_by(overflow: usize) -> Self {
        let (order, open, scroll, fitted_to, is_user_folded) = Default::default();
        Self { selected: OutlineItem::Part(Part::Machine), order, open, scroll, fitted_to, is_user_folded, overflow }
    }

    /// The width of the longest indented label at any depth, so that unfolding moves no column.
    pub fn label_width(topology: &Topology) -> usize {
        let last_child = |item: &OutlineItem| item.children(topology).pop();
        let last = std::iter::successors(Some(OutlineItem::Part(Part::Machine)), last_child).enumerate();
        let widest = last.map(|(indent, item)| indent + item.label().width()).max().unwrap_or(0);
        2 + widest.max(OutlineItem::Nodes.label().width())
    }

    pub fn rows(&self, figures: &Figures) -> Vec<OutlineRow> {
        let topology = figures.topology();
        let mut pending = Vec::new();
        if topology.nodes().len() > 1 {
            pending.push((0, OutlineItem::Nodes));
        }
        if !OutlineItem::Unplaced.cpus(topology).is_empty() {
            pending.push((1, OutlineItem::Unplaced));
        }
        pending.push((0, OutlineItem::Part(Part::Machine)));
        let mut rows = Vec::new();
        while let Some((indent, item)) = pending.pop() {
            let has_children = if let OutlineItem::Part(part) = item {
                !topology.rows_below(part).is_empty()
            } else {
                item == OutlineItem::Nodes
            };
            let is_open = has_children.then(|| self.open.contains(&item));
            rows.push(OutlineRow { item, indent, is_open });
            if is_open == Some(true) {
                let mut children = item.children(topology);
                self.sort(&mut children, figures);
                pending.extend(children.into_iter().rev().map(|child| (indent + 1, child)));
            }
        }
        rows
    }

    fn sort(&self, siblings: &mut [OutlineItem], figures: &Figures) {
        let Some(SortOrder { key: metric, descending }) = self.order else { return };
        let key = |item: &OutlineItem| {
            let value = item.usage(figures).and_then(|usage| metric.value(&usage));
            value.map_or(f64::INFINITY, |value| if descending { -value } else { value })
        };
        siblings.sort_by(|a, b| key(a).total_cmp(&key(b)));
    }

    pub fn visible(&self, figures: &Figures, page: usize) -> Vec<OutlineRow> {
        self.scroll.visible(&self.rows(figures), page).to_vec()
    }

    pub fn position(&self, figures: &Figures, page: usize) -> Option<String> {
        self.scroll.position(self.rows(figures).len(), page)
    }

    pub fn refresh(&mut self, figures: &Figures, page: usize) {
        if !self.is_user_folded && self.fitted_to.replace(page) != Some(page) {
            self.fit(figures, page + self.overflow);
        }
        let rows = self.rows(figures);
        // If the selected row is now hidden, select its nearest visible ancestor.
        let candidates: Vec<OutlineItem> = match self.selected {
            OutlineItem::Part(part) => figures.topology().lineage(part).map(OutlineItem::Part).collect(),
            other => vec![other, OutlineItem::Nodes],
        };
        let index = candidates.iter().find_map(|&item| rows.iter().position(|row| row.item == item)).unwrap_or(0);
        self.selected = rows[index].item;
        self.scroll.follow(index, rows.len(), page);
    }

    /// Unfolds to the deepest level that fits, and then the nodes if they fit too.
    fn fit(&mut self, figures: &Figures, page: usize) {
        let topology = figures.topology();
        let machine = OutlineItem::Part(Part::Machine);
        self.open.clear();
        let is_part = |row: &OutlineRow| matches!(row.item, OutlineItem::Part(_));
        loop {
            let mut parts = self.rows(figures);
            parts.retain(is_part);
            let folded = Vec::from_iter(parts.iter().filter(|row| row.is_open == Some(false)).map(|row| row.item));
            if folded.is_empty()
                || parts.len() + folded.iter().map(|item| item.children(topology).len()).sum::<usize>() > page
            {
                break;
            }
            self.open.extend(folded);
        }
        // The Tree lists the busiest of the dies that it hides, which tells more than the dies of one socket.
        if self.overflow == 0 && figures.sample.time.is_some() && self.hidden_level(topology).is_some() {
            return;
        }
        self.open.insert(machine);
        for item in topology.parts(Level::Socket).next().map(OutlineItem::Part).into_iter().chain([OutlineItem::Nodes])
        {
            if self.open.insert(item) && self.rows(figures).len() > page {
                self.open.remove(&item);
            }
        }
    }

    /// The level below the machine or a socket, if one of those is folded.
    pub fn hidden_level(&self, topology: &Topology) -> Option<Level> {
        let machine = OutlineItem::Part(Part::Machine);
        let sockets =
            machine.children(topology).into_iter().filter(|item| matches!(item, OutlineItem::Part(Part::Socket(_))));
        let folded = [machine].into_iter().chain(sockets).find(|item| !self.open.contains(item))?;
        if let OutlineItem::Part(child) = folded.children(topology).first()? { Some(child.level()) } else { None }
    }

    /// Selects an item and unfolds its ancestors.
    pub fn reveal(&mut self, item: OutlineItem, topology: &Topology) {
        self.is_user_folded = true;
        self.selected = item;
        match item {
            OutlineItem::Part(part) => {
                let row = shown_as(topology.row_of(part), topology);
                self.selected = OutlineItem::Part(row);
                self.open.extend(topology.lineage(row).skip(1).map(OutlineItem::Part));
            }
            OutlineItem::Node(_) => self.open.extend([OutlineItem::Nodes]),
            OutlineItem::Unplaced | OutlineItem::Nodes => {}
        }
    }

    pub fn act(&mut self, action: Action, figures: &Figures, page: usize) {
        let rows = self.rows(figures);
        let index = rows.iter().position(|row| row.item == self.selected).unwrap_or(0);
        let row = rows[index];
        let of_tree = |is_open| {
            rows.iter().filter(move |row| matches!(row.item, OutlineItem::Part(_)) && row.is_open == Some(is_open))
        };
        match (action, row.is_open) {
            (Action::Open, Some(is_open)) => self.set_open([row], !is_open),
            (Action::Move(Motion::Left), Some(true)) => self.set_open([row], false),
            (Action::Move(Motion::Right), Some(false)) => self.set_open([row], true),
            (Action::Move(Motion::Right), Some(true)) => self.selected = rows[index + 1].item,
            (Action::Move(Motion::Left), _) => {
                self.selected = rows[..index].iter().rfind(|above| above.indent < row.indent).unwrap_or(&row).item;
            }
            (Action::Move(motion), _) => self.selected = rows[motion.apply(index, rows.len(), page)].item,
            (Action::UnfoldLevel, _) => {
                let shallowest = of_tree(false).map(|row| row.indent).min();
                self.set_open(of_tree(false).filter(|row| Some(row.indent) == shallowest).copied(), true);
            }
            (Action::FoldLevel, _) => {
                let deepest = of_tree(true).map(|row| row.indent).max();
                self.set_open(of_tree(true).filter(|row| Some(row.indent) == deepest).copied(), false);
            }
            _ => {}
        }
    }

    /// Selects the row at `y`. A click on its fold mark, which starts at `x` = its indentation, folds it too.
    pub fn click(&mut self, x: Option<usize>, y: usize, figures: &Figures, page: usize) -> bool {
        let Some(&row) = self.visible(figures, page).get(y) else { return false };
        self.selected = row.item;
        if x.is_some_and(|x| x <= row.indent + 1) {
            self.act(Action::Open, figures, page);
        }
        true
    }

    fn set_open(&mut self, rows: impl IntoIterator<Item = OutlineRow>, is_open: bool) {
        self.is_user_folded = true;
        for row in rows {
            if is_open {
                self.open.insert(row.item)
            } else {
                self.open.remove(&row.item)
            };
        }
    }
}
