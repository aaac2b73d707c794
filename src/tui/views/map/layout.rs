//! Positions the Map's blocks and cells, using the largest style that shows every CPU at once.

use crate::ids::CpuId;
use crate::topology::{Level, Part, Topology};
use crate::tui::widgets::ViewSize;

/// Some guests have a socket for each CPU. Beyond this many, sockets get no headings.
const MAX_SECTIONS: usize = 8;
/// Enough for `CCD 15 › CCX 15  3712`.
const TITLE_WIDTH: usize = 21;
/// A compact block has its number before it and its figure after it.
pub const NUMBER_WIDTH: usize = 3;
pub const FIGURE_WIDTH: usize = 5;
const BLOCK_GAP: usize = 2;

/// How densely the Map is drawn.
#[derive(Clone, Copy, Debug)]
pub struct MapStyle {
    /// Includes the gap to the next cell. Only cells of three or more columns have one.
    pub cell_width: usize,
    /// A block has a title above it, not a number beside it.
    pub titled: bool,
    /// Each block has a row below it, for marks and spacing.
    pub spaced: bool,
}

/// A core, or two threads of a core that has more.
#[derive(Clone, Copy, Debug)]
pub struct CoreCell {
    pub x: usize,
    pub y: usize,
    pub upper: CpuId,
    pub lower: Option<CpuId>,
}

impl CoreCell {
    pub fn cpus(self) -> impl Iterator<Item = CpuId> {
        [self.upper].into_iter().chain(self.lower)
    }
}

pub struct CcxBlock {
    pub part: Part,
    pub x: usize,
    pub y: usize,
    pub width: usize,
}

pub struct MapLayout {
    pub style: MapStyle,
    /// The rows that the cells of one core take.
    pub cell_height: usize,
    pub headings: Vec<(usize, Part)>,
    pub blocks: Vec<CcxBlock>,
    /// In reading order.
    pub cells: Vec<CoreCell>,
    pub height: usize,
}

type ThreadPair = (CpuId, Option<CpuId>);
type SocketSection = (Part, Vec<(Part, Vec<ThreadPair>)>);

impl MapLayout {
    pub fn choose(topology: &Topology, area: ViewSize) -> Self {
        let sections = sections(topology);
        let arrange = |(cell_width, titled, spaced)| {
            Self::arrange(&sections, MapStyle { cell_width, titled, spaced }, area.width)
        };
        let candidates = [
            (5, true, true),
            (3, true, true),
            (2, true, true),
            (3, false, true),
            (2, false, true),
            (1, false, true),
            (2, false, false),
        ];
        let fitting = candidates.into_iter().map(arrange).find(|layout| layout.height <= area.height);
        fitting.unwrap_or_else(|| arrange((1, false, false)))
    }

    fn arrange(sections: &[SocketSection], style: MapStyle, width: usize) -> Self {
        let all_blocks = || sections.iter().flat_map(|(_, blocks)| blocks);
        let has_smt = all_blocks().flat_map(|(_, cores)| cores).any(|(_, lower)| lower.is_some());
        let cell_height = if has_smt { 2 } else { 1 };
        let (lead, trail) = if style.titled { (0, 0) } else { (NUMBER_WIDTH, FIGURE_WIDTH) };
        // A CCX that is wider than the screen is split into several blocks.
        let widest = all_blocks().map(|(_, cores)| cores.len()).max().unwrap_or(1);
        let max_cells = (width.saturating_sub(lead + trail) / style.cell_width).clamp(1, widest.max(1));
        let block_width = (lead + max_cells * style.cell_width + trail).max(if style.titled { TITLE_WIDTH } else { 0 });
        let block_height = usize::from(style.titled) + cell_height + usize::from(style.spaced);
        let max_across = ((width + BLOCK_GAP) / (block_width + BLOCK_GAP)).max(1);

        let mut layout =
            Self { style, cell_height, headings: Vec::new(), blocks: Vec::new(), cells: Vec::new(), height: 0 };
        for (section, blocks) in sections {
            layout.headings.push((layout.height, *section));
            layout.height += 1;
            let pieces: Vec<_> =
                blocks.iter().flat_map(|(part, cores)| cores.chunks(max_cells).map(|chunk| (*part, chunk))).collect();
            // Balance the rows, which looks better than full rows followed by a short one.
            let across = pieces.len().div_ceil(pieces.len().div_ceil(max_across).max(1)).max(1);
            for row in pieces.chunks(across) {
                for (column, &(part, cores)) in row.iter().enumerate() {
                    let x = column * (block_width + BLOCK_GAP);
                    let y = layout.height;
                    layout.blocks.push(CcxBlock { part, x, y, width: block_width });
                    layout.cells.extend(cores.iter().enumerate().map(|(index, &(upper, lower))| CoreCell {
                        x: x + lead + index * style.cell_width,
                        y: y + usize::from(style.titled),
                        upper,
                        lower,
                    }));
                }
                layout.height += block_height;
            }
        }
        layout
    }

    pub fn index_of(&self, cpu: Option<CpuId>) -> usize {
        self.cells.iter().position(|cell| cell.cpus().any(|own| Some(own) == cpu)).unwrap_or(0)
    }
}

/// The sockets, their CCXs, and the threads of each core. If a level is missing, the one above it is used.
fn sections(topology: &Topology) -> Vec<SocketSection> {
    let has_sections = (1..=MAX_SECTIONS).contains(&topology.count(Level::Socket));
    let group = |cpu: CpuId, level: Level| {
        let above = topology.lineage(Part::Cpu(cpu)).find(|part| part.level() <= level);
        if has_sections { above.map_or(Part::Machine, |part| topology.row_of(part)) } else { Part::Machine }
    };
    let cpus: Vec<CpuId> = topology.outline(Level::Cpu).into_iter().filter_map(|(_, part)| part.as_cpu()).collect();
    let cores = |cpus: &[CpuId]| {
        let same_core = |&a: &CpuId, &b: &CpuId| {
            topology.containing(a, Level::Core).is_some_and(|core| topology.cpus_of(core).contains(b))
        };
        cpus.chunk_by(same_core).flat_map(|core| core.chunks(2)).map(|pair| (pair[0], pair.get(1).copied())).collect()
    };
    let blocks = |cpus: &[CpuId]| {
        let blocks = cpus.chunk_by(|&a, &b| group(a, Level::Ccx) == group(b, Level::Ccx));
        blocks.map(|block| (group(block[0], Level::Ccx), cores(block))).collect()
    };
    let sections = cpus.chunk_by(|&a, &b| group(a, Level::Socket) == group(b, Level::Socket));
    sections.map(|section| (group(section[0], Level::Socket), blocks(section))).collect()
}
