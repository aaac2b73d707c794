//! The explanation of the selected row, as `why` gives it for a recording.

use ratatui::text::Line;

use super::row::ListRow;
use crate::change::PinRequest;
use crate::findings::{Explainer, Probes, WhyTarget};
use crate::report;
use crate::tui::motion::Motion;
use crate::tui::views::ViewContext;
use crate::tui::widgets::Pager;

pub struct WhyPage {
    target: WhyTarget,
    pager: Pager,
}

impl WhyPage {
    pub fn of(row: ListRow<'_>, context: ViewContext<'_>) -> Self {
        let target = match row.process {
            Some(subject) => WhyTarget::of(
                &PinRequest { processes: vec![subject.process.id], ..PinRequest::default() },
                context.figures,
            ),
            None => WhyTarget::of_workload(row.workload),
        };
        Self { target, pager: Pager::default() }
    }

    fn all_lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let reason = if context.is_live { "run epyctop why" } else { "only a live watch has that" };
        let explainer = Explainer::new(context.figures, &context.findings.check_report);
        let Some(why) = explainer.explain(&self.target, &Probes::missing(reason)) else {
            return context.notice(&format!("{} did not run in this interval.", self.target.name));
        };
        let lines = report::why::lines(&why, None, context.area.width, context.area.height);
        let styled =
            |(index, line)| Line::styled(line, if index == 0 { context.theme.accent() } else { context.theme.plain() });
        lines.into_iter().enumerate().map(styled).collect()
    }

    pub fn step(&mut self, motion: Motion, context: ViewContext<'_>) {
        self.pager.step(motion, self.all_lines(context).len(), context.area.height);
    }

    pub fn refresh(&mut self, context: ViewContext<'_>) {
        self.pager.refresh(self.all_lines(context).len(), context.area.height);
    }

    pub fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        self.pager.visible(self.all_lines(context))
    }

    pub fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.pager.tab_bar_note(self.all_lines(context).len(), context.area.height)
    }
}
