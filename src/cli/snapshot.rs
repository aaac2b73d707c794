//! `epyctop --snapshot`

use std::sync::Arc;

use anyhow::{Context, Result};

use super::args::Args;
use super::machine;
use crate::feed::Survey;
use crate::model::Figures;
use crate::report;
use crate::sample::{Redactor, Sample};
use crate::tui;

const DEFAULT_INTERVALS: u32 = 3;

pub fn run(args: &Args) -> Result<()> {
    let options = report::Options {
        format: args.format.unwrap_or_default(),
        depth: args.depth,
        asked: machine::find_processes(&args.sampling)?.iter().map(|process| process.pid).collect(),
        ascii: args.ascii || !tui::locale_is_utf8(),
    };
    let samples: Box<dyn Iterator<Item = Arc<Sample>>> = match &args.sysroot {
        Some(path) => Box::new([Arc::new(machine::open_sysroot(path)?)].into_iter()),
        None => {
            let (collector, intervals) =
                (machine::open_collector(&args.sampling)?, args.intervals.unwrap_or(DEFAULT_INTERVALS));
            Box::new(Survey::new(collector, args.sampling.interval, intervals, options.asked.clone()))
        }
    };
    let mut redactor = args.redact.then(Redactor::default);
    let figures = Figures::over(samples.map(|sample| Redactor::apply(redactor.as_mut(), sample)));
    super::print(&report::snapshot(&figures.context("no sample was taken")?, &options)?)
}
