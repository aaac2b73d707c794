//! Running totals and findings for `serve`. A scrape takes a sample, so that its counters are those of its timestamp.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::findings_tracker::{FindingsTracker, INTERVALS, MIN_STEP_MS};
use super::{LiveFeed, SampleIntervals, Update};
use crate::collect::{Collector, Request};
use crate::findings::CheckReport;
use crate::model::{Figures, Totals};
use crate::sample::Sample;

/// Scrapes that come faster than this get the same sample, so that no client can keep the CPUs interrupted.
const MAX_SAMPLE_AGE: Duration = Duration::from_millis(250);
/// Within Prometheus's default timeout of 10 s.
const MAX_WAIT: Duration = Duration::from_secs(8);

pub struct Scrape {
    pub figures: Figures,
    pub totals: Totals,
    /// None where findings are turned off.
    pub check_report: Option<CheckReport>,
    made: Instant,
}

#[derive(Default)]
struct LatestScrape {
    scrape: Mutex<Option<Arc<Scrape>>>,
    changed: Condvar,
}

pub struct Exporter {
    live: LiveFeed,
    shared: Arc<LatestScrape>,
}

#[derive(Default)]
struct ScrapeSource {
    totals: Totals,
    previous: Option<Arc<Sample>>,
    /// The samples that the rules see.
    window: VecDeque<Arc<Sample>>,
    tracker: FindingsTracker,
    evaluations: u32,
    check_report: Option<CheckReport>,
}

impl Exporter {
    /// Without scrapes it samples at `interval`.
    pub fn start(mut collector: Collector, interval: Duration, with_findings: bool) -> io::Result<Self> {
        let shared = Arc::<LatestScrape>::default();
        let mut source = ScrapeSource::default();
        let published = Arc::clone(&shared);
        let deliver = move |update| {
            if let Update::Next(sample) = update {
                let scrape = source.add(sample, with_findings).map(Arc::new);
                *published.scrape.lock().unwrap_or_else(PoisonError::into_inner) = scrape;
                published.changed.notify_all();
            }
        };
        if with_findings {
            collector.request = Request::of_rules().with(collector.request.kinds);
        }
        let intervals = SampleIntervals { interval, first: interval.min(MAX_SAMPLE_AGE) };
        Ok(Self { live: LiveFeed::start(collector, intervals, deliver)?, shared })
    }

    /// None if the sampler is stuck: old counters under a new timestamp would be wrong rates.
    pub fn scrape(&self) -> Option<Arc<Scrape>> {
        let asked = Instant::now();
        let is_stale = |latest: &mut Option<Arc<Scrape>>| {
            latest.as_ref().is_none_or(|latest| latest.made + MAX_SAMPLE_AGE < asked)
        };
        let mut latest = self.shared.scrape.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.is_some() && is_stale(&mut latest) {
            self.live.sample_now(asked);
        }
        let (latest, wait) = self.shared.changed.wait_timeout_while(latest, MAX_WAIT, is_stale).ok()?;
        if wait.timed_out() { None } else { latest.clone() }
    }
}

impl ScrapeSource {
    /// None for the first sample, which ends no interval.
    fn add(&mut self, sample: Arc<Sample>, with_findings: bool) -> Option<Scrape> {
        let is_a_step = |last: &Arc<Sample>| sample.at_ns.saturating_sub(last.at_ns) / 1_000_000 >= MIN_STEP_MS;
        if with_findings && self.window.back().is_none_or(is_a_step) {
            self.window.push_back(Arc::clone(&sample));
            self.window.drain(..self.window.len().saturating_sub(INTERVALS + 1));
            self.evaluations = self.evaluations.wrapping_add(1);
            self.check_report = Figures::over(self.window.iter().cloned())
                .map(|figures| self.tracker.confirm(CheckReport::of(&figures), self.evaluations).check_report);
        }
        let before = self.previous.replace(Arc::clone(&sample))?;
        self.totals.add(&before, &sample);
        let figures = Figures::between(None, &sample);
        Some(Scrape {
            figures,
            totals: self.totals.clone(),
            check_report: self.check_report.clone(),
            made: Instant::now(),
        })
    }
}
