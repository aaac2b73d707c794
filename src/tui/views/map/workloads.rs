//! Colours the Map by workload. Each of the busiest workloads has a letter too, so that no colour is needed.

use std::collections::HashMap;

use ratatui::style::Style;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use crate::ids::CpuId;
use crate::model::{Figures, WorkloadFigures};
use crate::text::shorten;
use crate::tui::theme::Theme;

const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// The legend has room for this many workloads.
const MAX_IN_LEGEND: usize = 8;
const OTHERS: &str = "+";
/// A workload owns a CPU if it uses at least this much of it, and more than any other does.
const MIN_PCT: f64 = 5.0;
const MAX_NAME_WIDTH: usize = 18;

pub struct WorkloadColours {
    /// The index of each CPU's workload in `names`, or None for a workload without a letter.
    owners: HashMap<CpuId, Option<usize>>,
    names: Vec<String>,
}

impl WorkloadColours {
    pub fn of(figures: &Figures) -> Self {
        let busy = Vec::from_iter(figures.workloads().take_while(|workload| workload.cpu_pct() >= Some(MIN_PCT)));
        // By age and not by load, so that the letters stay the same from sample to sample.
        let mut lettered = Vec::from_iter(busy.iter().copied().take(MAX_IN_LEGEND));
        lettered.sort_by_key(|workload| workload.main().process.id);
        let mut heaviest: HashMap<CpuId, (f64, Option<usize>)> = HashMap::new();
        for workload in busy {
            let (index, mut loads) =
                (lettered.iter().position(|other| other.key() == workload.key()), HashMap::<CpuId, f64>::new());
            workload
                .members()
                .flat_map(|member| member.active_threads())
                .for_each(|(cpu, pct)| *loads.entry(cpu).or_default() += pct);
            for (cpu, pct) in loads {
                if pct >= heaviest.get(&cpu).map_or(MIN_PCT, |&(most, _)| most) {
                    heaviest.insert(cpu, (pct, index));
                }
            }
        }
        let owners = heaviest.into_iter().map(|(cpu, (_, index))| (cpu, index)).collect();
        Self { owners, names: lettered.into_iter().map(WorkloadFigures::label).collect() }
    }

    /// Without a legend.
    pub fn with_owners(owners: HashMap<CpuId, Option<usize>>) -> Self {
        Self { owners, names: Vec::new() }
    }

    /// The letter and the colour of the workload on a CPU.
    pub fn mark(&self, cpu: CpuId, theme: Theme) -> Option<(&'static str, Style)> {
        Some(Self::letter(*self.owners.get(&cpu)?, theme))
    }

    pub fn letter(owner: Option<usize>, theme: Theme) -> (&'static str, Style) {
        let own = owner.and_then(|index| Some((LETTERS.get(index..=index)?, theme.category(index))));
        own.unwrap_or((OTHERS, theme.plain()))
    }

    /// Two lines. Names are shortened until all fit.
    pub fn legend(&self, width: usize, theme: Theme) -> [Vec<Span<'static>>; 2] {
        let names = self
            .names
            .iter()
            .enumerate()
            .map(|(index, name)| (&LETTERS[index..=index], theme.category(index), &**name));
        let others = self.owners.values().any(Option::is_none).then_some((OTHERS, theme.plain(), "others"));
        let entries = Vec::from_iter(names.chain(others));
        let (first, second) = entries.split_at(entries.len().div_ceil(2));
        let line = |entries: &[(&'static str, Style, &str)]| {
            let fits = |cells: &usize| {
                entries.iter().map(|(.., name)| name.width().min(*cells) + 4).sum::<usize>() <= width + 2
            };
            let cells = (1..=MAX_NAME_WIDTH.max(width / 5)).rfind(fits).unwrap_or(1);
            let spans = |&(letter, style, name): &(&'static str, Style, &str)| {
                [Span::styled(letter, style), format!(" {}  ", shorten(name, cells)).into()]
            };
            Vec::from_iter(entries.iter().flat_map(spans))
        };
        if entries.is_empty() {
            [vec![Span::styled("No workload is busy", theme.dim())], Vec::new()]
        } else {
            [first, second].map(line)
        }
    }
}
