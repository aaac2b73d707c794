//! The VMs tab: guests and their vCPUs, above the selected guest's memory and the cores and caches that it shares.

use std::collections::BTreeSet;

use ratatui::text::{Line, Span};

use super::panel::above_history;
use super::{View, ViewContext, missing_process};
use crate::change::PinRequest;
use crate::ids::{CpuSet, NodeId, Pid, ProcessId, Tid};
use crate::model::{GuestFigures, hardware_summary, summary};
use crate::sample::{NodePages, Thread};
use crate::text::{count, or_absent, percent, size};
use crate::topology::Level;
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::table::{Column, Table, in_full, shorten_list, styled, text};
use crate::tui::widgets::{self, GroupList, GroupPosition, Pager, graph};

/// The panel's title and headings, and what the guest shares.
const OTHER_ROWS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum GuestColumn {
    Name,
    Id,
    Vcpus,
    Load,
    Bar,
    Wait,
    Cpu,
    Die,
    Allowed,
    Memory,
    Shares,
}

#[derive(Default)]
pub struct GuestView {
    list: GroupList<ProcessId, Tid>,
    xen_pager: Pager,
}

fn page_rows(context: ViewContext<'_>) -> usize {
    let sev_rows = usize::from(hardware_summary::sev(context.figures).is_some());
    context.area.height.saturating_sub(1 + OTHER_ROWS + sev_rows + context.node_rows()).max(1)
}

fn columns(context: ViewContext<'_>) -> Vec<Column<GuestColumn>> {
    use GuestColumn::*;
    vec![
        Column::left(Name, "Guest", 13).up_to(32).help("A QEMU guest, which unfolds into its vCPUs"),
        Column::right(Id, "PID", 7).rank(5).help("QEMU's process, or the thread of a vCPU"),
        Column::right(Vcpus, "vCPUs", 5).rank(4).help("The number of its virtual CPUs"),
        Column::right(Load, "Load%", 5).help("Share of time in which a vCPU ran; for a guest, the mean"),
        Column::left(Bar, "", 7).up_to(16).rank(9),
        Column::right(Wait, "Wait%", 5).rank(7).help("Share of time in which a vCPU waited for a CPU of the host"),
        Column::left(Cpu, "On CPU", 15).indented().up_to(20).rank(2).help("The host's CPUs that its vCPUs last ran on"),
        Column::left(Die, context.figures.topology().die_level().title(), 5).rank(3).help("Where those CPUs are"),
        Column::left(Allowed, "Allowed", 13).up_to(20).rank(1).help("The CPUs that its vCPUs may use"),
        Column::right(Memory, "Memory", 8).rank(6).help("The memory that it was given"),
        Column::left(Shares, "Shares", 22).up_to(40).rank(8).help("The cores or L3s that other guests use too"),
    ]
}

impl GuestView {
    pub fn chosen(&self) -> Option<ProcessId> {
        self.list.selected().map(|&(guest, _)| guest)
    }

    /// What a pin from here would apply to.
    pub fn target(&self) -> Option<PinRequest> {
        self.list.selected().map(|&(guest, thread)| PinRequest {
            processes: vec![guest],
            thread,
            ..PinRequest::default()
        })
    }

    pub fn in_view(&self, context: ViewContext<'_>) -> BTreeSet<Pid> {
        let rows = self.rows(&context.figures.guests());
        self.list.visible(&rows, page_rows(context)).iter().map(|(guest, _)| guest.pid).collect()
    }

    fn rows(&self, guests: &[GuestFigures<'_>]) -> Vec<GroupPosition<ProcessId, Tid>> {
        let tids = |guest: &GuestFigures<'_>| guest.vcpus.iter().map(|(_, vcpu)| vcpu.tid).collect();
        self.list.rows(guests.iter().map(|guest| (guest.subject.process.id, tids(guest))))
    }

    fn cells(
        &self,
        place: &GroupPosition<ProcessId, Tid>,
        guests: &[GuestFigures<'_>],
        context: ViewContext<'_>,
    ) -> Option<impl Fn(&Column<GuestColumn>) -> Vec<Span<'static>>> {
        let theme = context.theme;
        let topology = context.figures.topology();
        let guest = guests.iter().find(|guest| guest.subject.process.id == place.0)?;
        let vcpu = guest.vcpus.iter().find(|(_, vcpu)| Some(vcpu.tid) == place.1);
        let threads: Vec<&Thread> =
            vcpu.map_or(&guest.vcpus[..], std::slice::from_ref).iter().map(|&(_, vcpu)| vcpu).collect();
        let cpus: CpuSet = threads.iter().map(|vcpu| vcpu.cpu).collect();
        let waits = threads.iter().filter_map(|vcpu| guest.subject.wait_pct(vcpu.tid)).reduce(|sum, wait| sum + wait);
        let (name, id, load, allowed) = match vcpu {
            Some((number, vcpu)) => {
                (format!("vCPU {number}"), vcpu.tid.0, guest.subject.thread_pct(vcpu.tid), vcpu.allowed.clone())
            }
            None => (marked_name(guest), guest.pid().0, guest.load_pct(), guest.allowed()),
        };
        let is_selected = self.list.is_on(place);
        let list = |list: String, width| text(shorten_list(&list, width));
        Some(move |column: &Column<GuestColumn>| match column.key {
            GuestColumn::Name => styled(format!("{}{name}", self.list.lead(place)), theme.selected_if(is_selected)),
            GuestColumn::Id => styled(id, theme.dim()),
            GuestColumn::Load => text(percent(load, 1)),
            GuestColumn::Bar => graph::load_bar(load, column.width, theme),
            GuestColumn::Wait => text(percent(waits.map(|sum| sum / threads.len() as f64), 1)),
            GuestColumn::Cpu => list(cpus.to_string(), column.width),
            GuestColumn::Die => list(topology.numbers_of(topology.die_level(), &cpus).to_string(), column.width),
            GuestColumn::Allowed => list(or_absent(allowed.as_ref().map(|cpus| topology.describe(cpus))), column.width),
            GuestColumn::Vcpus | GuestColumn::Memory | GuestColumn::Shares if vcpu.is_some() => text(""),
            GuestColumn::Vcpus => text(summary::vcpu_count(guest)),
            GuestColumn::Memory => text(size(guest.memory_bytes())),
            GuestColumn::Shares => text(summary::sharing(guest, guests, topology).unwrap_or_default()),
        })
    }
}

fn marked_name(guest: &GuestFigures<'_>) -> String {
    guest.shape.encryption.map_or_else(|| guest.name().to_owned(), |kind| format!("{} [{}]", guest.name(), kind.name()))
}

/// Xen's domains have no process in dom0, so they are a page of text.
fn xen_page(context: ViewContext<'_>) -> Option<Vec<Line<'static>>> {
    let facts = hardware_summary::xen(context.figures.sample.system.xen()?);
    let title = context.rule([Some("Xen".to_owned()), Some("the real machine, in Xen's CPU numbers".to_owned())]);
    let lines =
        facts.iter().flat_map(|(label, text)| widgets::labelled(label, 22, text, context.area.width, context.theme));
    Some([title].into_iter().chain(lines).collect())
}

fn panel(guest: &GuestFigures<'_>, guests: &[GuestFigures<'_>], context: ViewContext<'_>) -> Vec<Line<'static>> {
    let (figures, shape) = (context.figures, &guest.shape);
    let title = [
        Some(format!("{} {}", guest.name(), guest.pid())),
        (!guest.vcpus.is_empty()).then(|| count(guest.vcpus.len(), "vCPU")),
        shape.threads_per_core.map(|threads| format!("{} per core", count(threads as usize, "thread"))),
        shape.memory_bytes.map(size),
        shape.encryption.map(|kind| kind.name().to_owned()),
        (shape.cells > 1).then(|| count(shape.cells as usize, "NUMA cell")),
    ];
    let mut lines = vec![context.rule(title)];

    let shares = [Level::Core, Level::Ccx].map(|level| summary::sharing_at(level, guest, guests, figures.topology()));
    let shares: Vec<String> = shares.into_iter().flatten().collect();
    let (label, fact) = if guest.vcpus.is_empty() {
        ("No vCPUs:", "QEMU names its threads only with -name debug-threads=on".to_owned())
    } else if shares.is_empty() {
        ("Shares", "no core and no L3 with another guest".to_owned())
    } else {
        ("Shares", shares.join("; "))
    };
    lines.push(context.facts(&[(label, Some(fact))]));
    lines.extend(memory(guest, context));
    lines
}

/// A guest's memory by node and page size. Transparent huge pages cannot be distinguished from small ones.
fn memory(guest: &GuestFigures<'_>, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let (theme, process) = (context.theme, &guest.subject.process);
    let Some(placement) = process.placement() else {
        let reason = process.why_no_pages().map_or("they have not been counted yet", |reason| reason);
        return vec![context.facts(&[("No pages:", Some(reason.to_owned()))])];
    };
    let mut nodes: Vec<(&NodeId, &NodePages)> = placement.nodes.iter().collect();
    nodes.sort_by_key(|(_, pages)| std::cmp::Reverse(pages.total()));
    let rest = nodes.split_off(if nodes.len() > context.node_rows() { context.node_rows() - 1 } else { nodes.len() });
    nodes.sort_by_key(|&(node, _)| node);
    let rest =
        rest.into_iter().map(|(_, &pages)| pages).reduce(NodePages::plus).map(|pages| ("rest".to_owned(), pages));
    let sizes = ["Total", "4K or THP", "2M pages", "1G pages"].into_iter().enumerate();
    let mut columns = vec![Column::left(None, "Node", 4)];
    columns.extend(sizes.map(|(index, heading)| Column::right(Some(index), heading, 10)));
    let table = Table::fit(columns, context.area.width);
    let all = placement.sum(|_| true).total().max(1);
    let row = |(label, pages): (String, NodePages)| {
        let total = pages.total();
        let huge = pages.huge;
        let gigantic = pages.gigantic;
        let bytes = [total, total.saturating_sub(huge), huge.saturating_sub(gigantic), gigantic];
        let mut line = table.row(theme.plain(), |column| {
            text(column.key.map_or_else(|| label.clone(), |index| summary::pages_size(guest.subject, bytes[index])))
        });
        line.extend(graph::bar(Some(total as f64 / all as f64 * 100.0), 24, theme.memory(), theme));
        line
    };
    let rows = nodes.into_iter().map(|(node, &pages)| (node.to_string(), pages)).chain(rest);
    [table.header(None, theme)].into_iter().chain(rows.map(row)).collect()
}

impl View for GuestView {
    fn scope(&self) -> KeyScope {
        KeyScope::Guests
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        if let (Action::Move(motion), Some(lines)) = (action, xen_page(context)) {
            return self.xen_pager.step(motion, lines.len(), context.area.height);
        }
        self.list.act(action, &self.rows(&context.figures.guests()), page_rows(context));
    }

    fn click(&mut self, x: usize, y: usize, context: ViewContext<'_>) {
        self.list.click(x, y, &self.rows(&context.figures.guests()), page_rows(context));
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.list.refresh(&self.rows(&context.figures.guests()), page_rows(context));
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        if let Some(lines) = xen_page(context) {
            return self.xen_pager.visible(lines);
        }
        let (guests, sample) = (context.figures.guests(), &context.figures.sample);
        let sev = hardware_summary::sev(context.figures).map(|sev| context.facts(&[("This host:", Some(sev))]));
        if guests.is_empty() {
            let words = match sample.system.knows_guests {
                true => "No QEMU guest is running.",
                false if sample.time.is_none() => "A sysroot has no process data, so it shows no guests.",
                false => "This sample has no data on guests.",
            };
            return context.notice(words).into_iter().chain(sev).collect();
        }
        let table = Table::fit(columns(context), context.area.width);
        let page = page_rows(context);
        let rows = self.rows(&guests);
        let rows = self.list.visible(&rows, page).iter().filter_map(|place| {
            Some(table.row(context.theme.bold_if(self.list.is_on(place)), self.cells(place, &guests, context)?))
        });
        let chosen = guests.iter().find(|guest| Some(guest.subject.process.id) == self.chosen());
        let runs_on = chosen.into_iter().flat_map(|guest| &guest.vcpus).map(|(_, vcpu)| vcpu.cpu).collect();
        let list = [table.header(None, context.theme)].into_iter().chain(rows).collect();
        let mut lines = above_history(list, 1 + page, &runs_on, context);
        lines.extend(sev);
        match chosen {
            Some(guest) => lines.extend(panel(guest, &guests, context)),
            None => lines.extend(self.chosen().map(|process| missing_process(process, context))),
        }
        lines
    }

    fn explanations(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        Table::fit(columns(context), context.area.width).explanations()
    }

    fn details(&self, context: ViewContext<'_>) -> Vec<(String, String)> {
        let guests = context.figures.guests();
        let cells = self.list.selected().and_then(|place| self.cells(place, &guests, context));
        let sev = hardware_summary::sev(context.figures).map(|sev| ("This host".to_owned(), sev));
        cells.into_iter().flat_map(|cells| in_full(columns(context), cells)).chain(sev).collect()
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.list.position(self.rows(&context.figures.guests()).len(), page_rows(context))
    }
}
