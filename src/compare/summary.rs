//! A span of a recording, reduced to a fixed number of blocks of time, so that its length costs no memory.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::statistics::Estimate;
use crate::feed::{EpisodeLog, SampleTime};
use crate::ids::{CpuSet, NodeSet};
use crate::model::{Figure, Figures, MetricColumn, Unit, WORKLOAD_METRICS, WorkloadFigures};
use crate::sample::Sample;
use crate::topology::{Level, Part};

/// Enough blocks to measure the noise, and few enough that long ones are nearly independent.
pub const DIFF_BLOCKS: usize = 60;
/// Past this many workloads, the smallest are left out.
const MAX_WORKLOADS: usize = 5000;
/// A workload is worth comparing once it reaches either.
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
    /// What it was before this block is unknown.
    first_block: usize,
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

/// A workload's size, and where it was last seen.
#[derive(Default)]
pub struct FollowedWorkload {
    /// The most that it used, as a multiple of what is notable.
    peak: f64,
    first_block: usize,
    pub allowed: Option<CpuSet>,
    /// Those with a fifth of its memory or, where it lies on many, half of an even share.
    pub memory_nodes: Option<NodeSet>,
}

pub struct RecordingSummary {
    pub start: SampleTime,
    pub last: Arc<Sample>,
    /// Each subject's series are in the order of their table.
    pub series: BTreeMap<Subject, Vec<Option<TimeSeries>>>,
    pub workloads: BTreeMap<String, FollowedWorkload>,
    /// The workloads that were not followed throughout.
    pub left_out: HashSet<String>,
    /// The peak of the largest of those.
    largest_left_out: Option<f64>,
    pub findings: EpisodeLog,
    /// The end of each block, and the seconds that it covers.
    pub blocks: Vec<(SampleTime, f64)>,
}

pub fn block_of(step: usize, steps: usize, blocks: usize) -> usize {
    (step * blocks / steps.max(1)).min(blocks - 1)
}

impl RecordingSummary {
    /// `samples` are the ends of about `steps` steps. None if there is no sample.
    pub fn of(mut samples: impl Iterator<Item = Arc<Sample>>, steps: usize, max_blocks: usize) -> Option<Self> {
        let first = samples.next()?;
        let blocks = steps.clamp(1, max_blocks);
        let start = SampleTime::of(&first);
        let mut summary = Self {
            start,
            last: Arc::clone(&first),
            series: BTreeMap::new(),
            workloads: BTreeMap::new(),
            left_out: HashSet::new(),
            largest_left_out: None,
            findings: EpisodeLog::default(),
            blocks: vec![(start, 0.0); blocks],
        };
        summary.findings.add(first);
        for (step, sample) in samples.enumerate() {
            let figures = Figures::between(Some(&summary.last), &sample);
            let block = block_of(step, steps, blocks);
            summary.blocks[block] = (SampleTime::of(&sample), summary.blocks[block].1 + figures.seconds);
            summary.add_parts(&figures, block);
            summary.add_workloads(&figures, block);
            summary.leave_out_smallest();
            summary.last = Arc::clone(&sample);
            summary.findings.add(sample);
        }
        Some(summary)
    }

    pub fn seconds(&self) -> f64 {
        SampleTime::of(&self.last).seconds_since(self.start)
    }

    fn add_parts(&mut self, figures: &Figures, block: usize) {
        let topology = figures.topology();
        let host = figures.host();
        let blocks = self.blocks.len();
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
                    first_block: 0,
                    blocks: vec![(0.0, 0.0); blocks],
                };
                series.get_or_insert_with(new).add(block, figure, figures.seconds);
            }
        }
    }

    fn add_workloads(&mut self, figures: &Figures, block: usize) {
        let mut by_name: BTreeMap<String, Vec<WorkloadFigures<'_>>> = BTreeMap::new();
        figures.workloads().for_each(|workload| by_name.entry(workload.name()).or_default().push(workload));
        let blocks = self.blocks.len();
        for (name, workloads) in by_name {
            let cpu_pct: f64 = workloads.iter().filter_map(|it| it.cpu_pct()).sum();
            let bytes: f64 = workloads.iter().map(|it| it.memory_bytes().value).sum();
            let size = f64::max(cpu_pct / NOTABLE_CPU_PCT, bytes / NOTABLE_BYTES);
            if !self.workloads.contains_key(&name) && Some(size) <= self.largest_left_out {
                self.left_out.insert(name);
                continue;
            }
            let first_block = if self.left_out.contains(&name) { block + 1 } else { 0 };
            let new = || FollowedWorkload { first_block, ..FollowedWorkload::default() };
            let followed = self.workloads.entry(name.clone()).or_insert_with(new);
            followed.update(size, &workloads);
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
                    is_detail: metric.is_detail,
                    is_estimated: false,
                    first_block: followed.first_block,
                    blocks: vec![(0.0, 0.0); blocks],
                };
                let figure = if metric.is_amount { sum } else { sum.times(1.0 / weights) };
                series.get_or_insert_with(new).add(block, figure, figures.seconds);
            }
        }
    }

    /// Makes room for a tenth more, so that this is rarely needed.
    fn leave_out_smallest(&mut self) {
        if self.workloads.len() <= MAX_WORKLOADS {
            return;
        }
        let mut by_peak = Vec::from_iter(self.workloads.iter().map(|(name, it)| (it.peak, name.clone())));
        by_peak.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (peak, name) in by_peak.split_off(MAX_WORKLOADS / 10 * 9) {
            self.largest_left_out = Some(self.largest_left_out.map_or(peak, |largest| largest.max(peak)));
            self.workloads.remove(&name);
            self.series.remove(&Subject::Workload(name.clone()));
            self.left_out.insert(name);
        }
    }

    pub fn find(&self, subject: &Subject, name: &str) -> Option<&TimeSeries> {
        self.series.get(subject)?.iter().flatten().find(|series| series.name == name)
    }

    /// For each block, the sum of value × seconds and those seconds. None where it was not measured.
    fn block_sums(&self, series: &TimeSeries) -> impl Iterator<Item = Option<(f64, f64)>> {
        series.blocks.iter().zip(&self.blocks).enumerate().map(|(index, (&(sum, measured), &(_, covered)))| {
            let seconds = if series.is_amount { covered } else { measured.into() };
            (index >= series.first_block && seconds > 0.0 && sum.is_finite()).then_some((sum.into(), seconds))
        })
    }

    /// The mean in each block, with None where it was not measured.
    pub fn block_means(&self, series: &TimeSeries) -> Vec<Option<f64>> {
        self.block_sums(series).map(|block| block.map(|(sum, seconds)| sum / seconds)).collect()
    }

    /// The mean over time, in which a short block counts for less.
    pub fn estimate(&self, series: &TimeSeries) -> Option<Estimate> {
        let mut estimate = Estimate::of_time_series(&Vec::from_iter(self.block_means(series).into_iter().flatten()))?;
        let (sum, seconds) = self.block_sums(series).flatten().reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        estimate.mean = sum / seconds;
        Some(estimate)
    }
}

impl FollowedWorkload {
    pub fn is_notable(&self) -> bool {
        self.peak >= 1.0
    }

    fn update(&mut self, size: f64, workloads: &[WorkloadFigures<'_>]) {
        self.peak = self.peak.max(size);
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
