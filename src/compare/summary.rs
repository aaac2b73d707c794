//! A span of a recording, reduced to a fixed number of blocks of time, so that its length costs no memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::statistics::Estimate;
use crate::feed::{EpisodeLog, SampleTime};
use crate::ids::{CpuSet, NodeSet};
use crate::model::{Figure, Figures, MetricColumn, Unit, WORKLOAD_METRICS, WorkloadFigures};
use crate::sample::Sample;
use crate::topology::{Level, Part};

/// Workloads that are first seen after this many others are left out.
const MAX_WORKLOADS: usize = 1000;
/// A workload is followed once it reaches either.
const NOTABLE_CPU_PCT: f64 = 1.0;
const NOTABLE_BYTES: f64 = (64 << 20) as f64;

/// What a figure is about. Workloads go by name, since pids differ from one run to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Workload(String),
    Part(Part),
}

/// One figure over time.
pub struct TimeSeries {
    pub name: String,
    pub heading: String,
    pub unit: Unit,
    /// Whether it is 0, and not unknown, while its workload does not run.
    pub is_amount: bool,
    /// Whether it only adds detail to another figure.
    pub is_detail: bool,
    pub is_estimated: bool,
    /// The sum of value × seconds, and of the seconds, for each block.
    blocks: Vec<(f32, f32)>,
}

impl TimeSeries {
    fn add(&mut self, block: usize, figure: Figure, seconds: f64) {
        self.is_estimated |= figure.estimated;
        self.blocks[block].0 += (figure.value * seconds) as f32;
        self.blocks[block].1 += seconds as f32;
    }
}

/// Where a workload was last seen.
#[derive(Default)]
pub struct LastPlacement {
    pub allowed: Option<CpuSet>,
    /// Those with a fifth of its memory or, where it lies on many, half of an even share.
    pub memory_nodes: Option<NodeSet>,
}

pub struct RecordingSummary {
    pub start: SampleTime,
    pub last: Arc<Sample>,
    /// Each subject's series are in the order of their table.
    pub series: BTreeMap<Subject, Vec<Option<TimeSeries>>>,
    pub placements: BTreeMap<String, LastPlacement>,
    pub findings: EpisodeLog,
    /// The end of each block, and the seconds that it covers.
    pub blocks: Vec<(SampleTime, f64)>,
}

impl RecordingSummary {
    /// `samples` are the ends of about `steps` steps. None if there is no sample.
    pub fn of(mut samples: impl Iterator<Item = Arc<Sample>>, steps: usize, max_blocks: usize) -> Option<Self> {
        let (first, blocks) = (samples.next()?, steps.clamp(1, max_blocks));
        let (start, (series, placements, findings)) = (SampleTime::of(&first), Default::default());
        let mut summary =
            Self { start, last: Arc::clone(&first), series, placements, findings, blocks: vec![(start, 0.0); blocks] };
        summary.findings.add(first);
        for (step, sample) in samples.enumerate() {
            let figures = Figures::between(Some(&summary.last), &sample);
            let block = (step * blocks / steps.max(1)).min(blocks - 1);
            summary.blocks[block] = (SampleTime::of(&sample), summary.blocks[block].1 + figures.seconds);
            summary.add_parts(&figures, block);
            summary.add_workloads(&figures, block);
            summary.last = Arc::clone(&sample);
            summary.findings.add(sample);
        }
        Some(summary)
    }

    pub fn seconds(&self) -> f64 {
        SampleTime::of(&self.last).seconds_since(self.start)
    }

    fn add_parts(&mut self, figures: &Figures, block: usize) {
        let (topology, host, blocks) = (figures.topology(), figures.host(), self.blocks.len());
        let columns = MetricColumn::all(host);
        let levels = BTreeSet::from([Level::Machine, Level::Socket, topology.die_level()]);
        for part in levels.into_iter().flat_map(|level| topology.parts(level)) {
            let all = self.series.entry(Subject::Part(part)).or_default();
            all.resize_with(all.len().max(columns.len()), || None);
            for (series, column) in all.iter_mut().zip(&columns) {
                let Ok(figure) = column.read(figures.usage(part)) else { continue };
                let new = || TimeSeries {
                    name: column.flat_name(host),
                    heading: column.heading(host),
                    unit: column.metric.unit,
                    is_amount: false,
                    is_detail: column.is_detail(),
                    is_estimated: false,
                    blocks: vec![(0.0, 0.0); blocks],
                };
                series.get_or_insert_with(new).add(block, figure, figures.seconds);
            }
        }
    }

    fn add_workloads(&mut self, figures: &Figures, block: usize) {
        let mut by_name: BTreeMap<String, Vec<WorkloadFigures<'_>>> = BTreeMap::new();
        figures.workloads().for_each(|workload| by_name.entry(workload.name()).or_default().push(workload));
        let is_notable = |it: &WorkloadFigures<'_>| {
            it.cpu_pct() >= Some(NOTABLE_CPU_PCT) || it.memory_bytes().value >= NOTABLE_BYTES
        };
        let blocks = self.blocks.len();
        for (name, workloads) in by_name {
            let is_new = !self.placements.contains_key(&name);
            if is_new && (self.placements.len() >= MAX_WORKLOADS || !workloads.iter().any(is_notable)) {
                continue;
            }
            self.placements.entry(name.clone()).or_default().update(&workloads);
            let all = self.series.entry(Subject::Workload(name)).or_default();
            all.resize_with(WORKLOAD_METRICS.len(), || None);
            for (series, metric) in all.iter_mut().zip(WORKLOAD_METRICS) {
                // Of several workloads with one name, the busier count for more in a share.
                let weight =
                    |it: &WorkloadFigures<'_>| if metric.is_amount { 1.0 } else { it.cpu_pct().unwrap_or(0.0) + 0.01 };
                let weighted =
                    workloads.iter().filter_map(|it| Some(((metric.read)(*it)?.times(weight(it)), weight(it))));
                let Some((sum, weights)) = weighted.reduce(|a, b| (a.0.plus(b.0), a.1 + b.1)) else { continue };
                let new = || TimeSeries {
                    name: metric.name.to_owned(),
                    heading: metric.heading.to_owned(),
                    unit: metric.unit,
                    is_amount: metric.is_amount,
                    is_detail: false,
                    is_estimated: false,
                    blocks: vec![(0.0, 0.0); blocks],
                };
                let figure = if metric.is_amount { sum } else { sum.times(1.0 / weights) };
                series.get_or_insert_with(new).add(block, figure, figures.seconds);
            }
        }
    }

    pub fn find(&self, subject: &Subject, name: &str) -> Option<&TimeSeries> {
        self.series.get(subject)?.iter().flatten().find(|series| series.name == name)
    }

    /// The mean in each block, with None where it was not measured.
    pub fn block_means(&self, series: &TimeSeries) -> Vec<Option<f64>> {
        let mean = |(&(sum, measured), &(_, covered)): (&(f32, f32), &(SampleTime, f64))| {
            let seconds = if series.is_amount { covered } else { measured.into() };
            Some(f64::from(sum) / seconds).filter(|mean| mean.is_finite())
        };
        series.blocks.iter().zip(&self.blocks).map(mean).collect()
    }

    /// The mean over time, in which a short block counts for less.
    pub fn estimate(&self, series: &TimeSeries) -> Option<Estimate> {
        let mut estimate = Estimate::of_time_series(&Vec::from_iter(self.block_means(series).into_iter().flatten()))?;
        let (sum, measured) =
            series.blocks.iter().fold((0.0, 0.0), |all, it| (all.0 + f64::from(it.0), all.1 + f64::from(it.1)));
        estimate.mean =
            sum / if series.is_amount { self.blocks.iter().map(|(_, seconds)| seconds).sum() } else { measured };
        Some(estimate)
    }
}

impl LastPlacement {
    fn update(&mut self, workloads: &[WorkloadFigures<'_>]) {
        let masks = Vec::from_iter(workloads.iter().filter_map(|workload| workload.allowed()));
        if !masks.is_empty() {
            self.allowed = Some(CpuSet::union_of(&masks));
        }
        let mut bytes = BTreeMap::new();
        for memory in workloads.iter().filter_map(|workload| workload.memory()) {
            for (&node, pages) in &memory.located.nodes {
                *bytes.entry(node).or_insert(0.0) += pages.own as f64;
            }
        }
        let total: f64 = bytes.values().sum();
        if total >= NOTABLE_BYTES {
            let least = (total / 5.0).min(total / bytes.len() as f64 / 2.0);
            self.memory_nodes =
                Some(bytes.into_iter().filter(|&(_, bytes)| bytes >= least).map(|(node, _)| node).collect());
        }
    }
}
