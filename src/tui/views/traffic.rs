//! The Memory tab's graphs of each socket's DRAM traffic.

use ratatui::text::{Line, Span};

use super::{ViewContext, panel};
use crate::model::metric;
use crate::topology::{Level, Part};
use crate::tui::widgets::{self, graph};

/// Without a source it is one line with the way out. A recording without traffic gets nothing.
pub fn lines(context: ViewContext<'_>) -> Vec<Line<'static>> {
    let figures = context.figures;
    if figures.measured_of([metric::DRAM]).is_empty() {
        let source = &figures.host().sources.dram;
        if !context.is_live && source.reason.is_none() {
            return Vec::new();
        }
        return Vec::from_iter(panel::missing_source(&[("DRAM traffic", source)], context));
    }
    let rows = (context.area.height.saturating_sub(16) / 3).clamp(2, 12);
    figures.topology().parts(Level::Socket).flat_map(|socket| of_socket(socket, rows, context)).collect()
}

fn of_socket(socket: Part, rows: usize, context: ViewContext<'_>) -> Vec<Line<'static>> {
    let ViewContext { figures, theme, area, .. } = context;
    let usage = figures.usage(socket);
    let (intervals, cells) = context.graph_span();
    let rates = context.trend.dram_of(figures.topology().cpus_of(socket), intervals);
    // Without a peak, the highest rate reaches half of the height, so that it does not look saturated.
    let top =
        usage.dram_peak.map_or_else(|| 2.0 * rates.iter().flatten().copied().fold(5e8, f64::max), |peak| peak.value);
    let percents =
        Vec::from_iter(rates.iter().flat_map(|rate| std::iter::repeat_n(rate.map(|rate| rate / top * 100.0), cells)));

    let shown =
        figures.measured_of([metric::DRAM, metric::DRAM_LOAD, metric::DRAM_READ, metric::DRAM_WRITE, metric::XGMI]);
    let mut title = Line::from(Span::styled(format!("{socket}, GB/s  "), theme.accent()));
    let values = shown.iter().map(|column| (column.metric.heading, column.format(usage)));
    title.extend(widgets::facts(values, area.width.saturating_sub(title.width()), theme));
    [title].into_iter().chain(graph::history(&percents, 100.0, &format!("{:.0}", top / 1e9), rows, theme)).collect()
}
