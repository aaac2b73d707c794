//! A page of labelled text that scrolls: the help, a report, or the preview of a fix.

use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::{View, ViewContext};
use crate::findings::FixPlan;
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::{self, Pager};

pub struct PageSection {
    pub title: String,
    /// Labels and their texts.
    pub entries: Vec<(String, String)>,
}

pub struct TextPage {
    sections: Vec<PageSection>,
    pager: Pager,
    /// The fix that the page previews.
    pub offer: Option<FixPlan>,
}

impl TextPage {
    pub fn new(sections: Vec<PageSection>) -> Self {
        Self { sections, pager: Pager::default(), offer: None }
    }

    pub fn offering(self, fix: FixPlan) -> Self {
        Self { offer: Some(fix), ..self }
    }

    pub fn single(title: &str, entries: Vec<(String, String)>) -> Self {
        Self::new(vec![PageSection { title: title.to_owned(), entries }])
    }

    fn all_lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let ViewContext { theme, area, .. } = context;
        let mut lines = Vec::new();
        for PageSection { title, entries } in &self.sections {
            lines.push(context.rule([Some(title.clone())]));
            let label_width = entries.iter().map(|(label, _)| label.width() + 2).max().unwrap_or(0).min(area.width / 2);
            for (label, text) in entries {
                lines.extend(widgets::labelled(label, label_width, text, area.width, theme));
            }
            lines.push(Line::default());
        }
        lines.pop();
        lines
    }
}

impl View for TextPage {
    fn scope(&self) -> KeyScope {
        if self.offer.is_some() { KeyScope::Fix } else { KeyScope::Page }
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        if let Action::Move(motion) = action {
            self.pager.step(motion, self.all_lines(context).len(), context.area.height);
        }
    }

    fn refresh(&mut self, context: ViewContext<'_>) {
        self.pager.refresh(self.all_lines(context).len(), context.area.height);
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        self.pager.visible(self.all_lines(context))
    }

    fn tab_bar_note(&self, context: ViewContext<'_>) -> Option<String> {
        self.pager.tab_bar_note(self.all_lines(context).len(), context.area.height)
    }
}
