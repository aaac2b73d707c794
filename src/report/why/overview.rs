//! The workloads that lose the most time.

use jiff::Timestamp;

use super::content;
use crate::findings::Explanation;
use crate::model::Figure;
use crate::report::document::{Block, Table};
use crate::report::{Format, markdown, plain};
use crate::text::shorten;

/// What the other columns leave of 80.
const NAME_CELLS: usize = 19;

/// `format` is text or Markdown.
pub fn list(losers: &[Explanation], seconds: f64, end: Option<Timestamp>, format: Format) -> String {
    let span = content::span(seconds, end);
    let is_markdown = format == Format::Markdown;
    let name = |why: &Explanation| {
        let name = if is_markdown { why.name.clone() } else { shorten(&why.name, NAME_CELLS) };
        if why.has_ended { format!("{name}*") } else { name }
    };
    let mut notes = vec![
        "Times are in CPUs. Memory and Disk are the shares of time with a stall.".to_owned(),
        "epyctop why TARGET names whom one waits behind, and the cure.".to_owned(),
    ];
    if losers.iter().any(|why| why.has_ended) {
        notes.insert(0, "* It ended within that time.".to_owned());
    }
    let table = Table::default()
        .left("Workload", losers, name)
        .right("Ran", losers, |why| content::cpus(Some(Figure::exact(why.time.running)), why))
        .right("Waited", losers, |why| content::cpus(why.time.waiting, why))
        .right("Throt.", losers, |why| content::cpus(why.time.throttled, why))
        .right("Memory", losers, |why| content::percent(why.memory_stall_pct))
        .right("Disk", losers, |why| content::percent(why.io_stall_pct))
        .left("First cause", losers, content::first_cause);
    let blocks = match losers {
        [] => vec![
            Block::Note(format!("No workload lost notable time, {span}.")),
            Block::Note("epyctop why TARGET also says how well one runs.".to_owned()),
        ],
        _ => vec![Block::Title(format!("Who lost the most time, {span}")), Block::Table(table), Block::Lines(notes)],
    };
    if is_markdown { markdown::render(&blocks) } else { plain::render(&blocks) }
}
