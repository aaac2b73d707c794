//! Puts a machine that was read from a file through the reports, the planners and the screens.

use std::time::Instant;

use crossterm::event::{Event, KeyCode};
use epyctop::internals::feed::Player;
use epyctop::internals::findings::CheckReport;
use epyctop::internals::model::{Figures, MetricColumn, Totals, metric};
use epyctop::internals::report::{self, Format, Options, prometheus};
use epyctop::internals::topology::{Grouping, Level, Part};
use epyctop::internals::tui::{App, ColourDepth, Effect, Settings, Theme};
use epyctop::internals::vm::{self, GuestRequest, PlanningHost};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::Widget;

/// A way through each tab. The picker's plans are made, and never carried out.
const WALKS: [&str; 8] = ["1++jjs?", "2cjlc", "3jpbmcs!y", "3\rjp y", "4jG", "5ljpb", "6ljpb", "7j\r,g]"];

/// All of them would take too long for one input, so its length chooses.
pub fn exercise(mut player: Player, choice: usize) {
    let figures = player.display_data().figures;
    assert_possible(&figures);
    match choice % (4 + WALKS.len()) {
        0 => snapshot(&figures, Format::Text),
        1 => snapshot(&figures, Format::Markdown),
        2 => snapshot(&figures, Format::Json),
        3 => advise(&figures),
        walk => draw(player, WALKS[walk - 4]),
    }
}

pub fn assert_possible(figures: &Figures) {
    for part in figures.topology().parts(Level::Cpu).chain([Part::Machine]) {
        for gauge in MetricColumn::all(figures.host()).into_iter().filter(|&gauge| gauge != metric::TEMPERATURE) {
            let most = if gauge.metric.name.ends_with("_pct") { 100.000_001 } else { f64::MAX };
            let value = gauge.value(figures.usage(part));
            assert!(value.is_none_or(|value| (0.0..=most).contains(&value)), "{part}: {gauge:?} is {value:?}");
        }
    }
}

fn assert_harmless(text: &str) {
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'), "{text:?}");
}

fn snapshot(figures: &Figures, format: Format) {
    let asked = figures.processes.iter().take(2).map(|subject| subject.process.id.pid).collect();
    assert_harmless(&report::snapshot(figures, &Options { format, asked, ..Options::default() }).unwrap());
}

fn advise(figures: &Figures) {
    let check_report = CheckReport::of(figures);
    assert_harmless(&report::check_text(&check_report));
    assert_harmless(&prometheus::render(
        figures,
        &Totals::default(),
        Some(&check_report),
        prometheus::MetricsOptions { per: Grouping::Node, workloads: true },
    ));
    let host = PlanningHost::idle(figures.topology(), &figures.sample.memory);
    let request = GuestRequest::new(4, 1 << 29);
    if let Ok(plans) = vm::plan(request, &host) {
        assert_eq!((plans[0].pins.len(), plans[0].bytes()), (request.vcpus, request.bytes));
        assert_harmless(&vm::explain(request, &host, &plans, &["guest".into()], None).concat());
    }
}

fn draw(mut player: Player, keys: &str) {
    let theme = Theme { colours: ColourDepth::Ansi256, ascii: false };
    let settings = Settings { theme, zone: player.zone().clone(), read_only: None, process: None };
    let area = Rect::new(0, 0, 80, 24);
    let mut app = App::new(settings, player.display_data(), area.as_size());
    for (index, key) in keys.chars().enumerate() {
        let code = if key == '\r' { KeyCode::Enter } else { KeyCode::Char(key) };
        if let Some(Effect::Seek(seek)) = app.handle(&Event::Key(code.into()))
            && player.seek(seek, Instant::now()).is_ok()
        {
            app.show(player.display_data());
        }
        if index % 3 == 1 || index + 1 == keys.len() {
            let mut buffer = Buffer::empty(area);
            app.render(area, &mut buffer);
            buffer.content.iter().for_each(|cell| assert_harmless(cell.symbol()));
        }
    }
}
