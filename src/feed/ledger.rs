//! Running totals and findings for `serve`. A scrape takes a sample, so that its counters are those of its timestamp.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::judge::{INTERVALS, Judge, SHORTEST_STEP_MS};
use super::{Beat, Demand, Live, Update};
use crate::collect::Collector;
use crate::model::findings::Verdict;
use crate::model::{Figures, Totals};
use crate::sample::Sample;

/// Scrapes that come faster than this get the same sample, so that no client can keep the CPUs interrupted.
const FRESH: Duration = Duration::from_millis(250);
/// Within Prometheus's default timeout of 10 s.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub struct Statement {
    pub figures: Figures,
    pub totals: Totals,
    /// None where findings are turned off.
    pub verdict: Option<Verdict>,
    made: Instant,
}

#[derive(Default)]
struct Board {
    latest: Mutex<Option<Arc<Statement>>>,
    changed: Condvar,
}

pub struct Ledger {
    live: Live,
    board: Arc<Board>,
}

#[derive(Default)]
struct Books {
    totals: Totals,
    previous: Option<Arc<Sample>>,
    /// The samples that the rules see.
    window: VecDeque<Arc<Sample>>,
    judge: Judge,
    judged: u32,
    verdict: Option<Verdict>,
}

impl Ledger {
    /// Without scrapes it samples at `interval`.
    pub fn start(collector: Collector, interval: Duration, finds: bool) -> io::Result<Self> {
        let (board, mut books) = (Arc::<Board>::default(), Books::default());
        let shared = Arc::clone(&board);
        let deliver = move |update| {
            if let Update::Next(sample) = update {
                let statement = books.enter(sample, finds).map(Arc::new);
                *shared.latest.lock().unwrap_or_else(PoisonError::into_inner) = statement;
                shared.changed.notify_all();
            }
        };
        let demand = if finds { Demand::of_rules() } else { Demand::default() };
        Ok(Self {
            live: Live::start(collector, Beat { interval, first: interval.min(FRESH) }, demand, deliver)?,
            board,
        })
    }

    /// None if the sampler is stuck: old counters under a new timestamp would be wrong rates.
    pub fn statement(&self) -> Option<Arc<Statement>> {
        let asked = Instant::now();
        let is_stale =
            |latest: &mut Option<Arc<Statement>>| latest.as_ref().is_none_or(|latest| latest.made + FRESH < asked);
        let mut latest = self.board.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.is_some() && is_stale(&mut latest) {
            self.live.sample_now(asked);
        }
        let (latest, wait) = self.board.changed.wait_timeout_while(latest, LONGEST_WAIT, is_stale).ok()?;
        latest.clone().filter(|_| !wait.timed_out())
    }
}

impl Books {
    /// None for the first sample, which ends no interval.
    fn enter(&mut self, sample: Arc<Sample>, finds: bool) -> Option<Statement> {
        let is_a_step = |last: &Arc<Sample>| sample.at_ns.saturating_sub(last.at_ns) / 1_000_000 >= SHORTEST_STEP_MS;
        if finds && self.window.back().is_none_or(is_a_step) {
            self.window.push_back(Arc::clone(&sample));
            self.window.drain(..self.window.len().saturating_sub(INTERVALS + 1));
            self.judged = self.judged.wrapping_add(1);
            let verdict = Figures::over(self.window.iter().cloned()).map(|figures| Verdict::of(&figures));
            self.verdict = verdict.map(|verdict| self.judge.confirm(verdict, self.judged).verdict);
        }
        let before = self.previous.replace(Arc::clone(&sample))?;
        self.totals.add(&before, &sample);
        let figures = Figures::between(None, &sample);
        Some(Statement { figures, totals: self.totals.clone(), verdict: self.verdict.clone(), made: Instant::now() })
    }
}
