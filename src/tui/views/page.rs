//! A page of labelled text that scrolls: the help, or a report.

use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::{View, ViewContext};
use crate::tui::keys::{Action, KeyScope};
use crate::tui::widgets::{self, Pager};

pub struct Section {
    pub title: String,
    /// Labels and their texts.
    pub entries: Vec<(String, String)>,
}

pub struct Page {
    sections: Vec<Section>,
    pager: Pager,
}

impl Page {
    pub fn new(sections: Vec<Section>) -> Self {
        Self { sections, pager: Pager::default() }
    }

    fn all_lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        let ViewContext { theme, room, .. } = context;
        let mut lines = Vec::new();
        for Section { title, entries } in &self.sections {
            lines.push(widgets::rule([Some(title.clone())], room.width, theme));
            let label_width = entries.iter().map(|(label, _)| label.width() + 2).max().unwrap_or(0).min(room.width / 2);
            lines.extend(
                entries.iter().flat_map(|(label, text)| widgets::labelled(label, label_width, text, room.width, theme)),
            );
            lines.push(Line::default());
        }
        lines.pop();
        lines
    }
}

impl View for Page {
    fn scope(&self) -> KeyScope {
        KeyScope::Page
    }

    fn act(&mut self, action: Action, context: ViewContext<'_>) {
        if let Action::Move(motion) = action {
            self.pager.step(motion, self.all_lines(context).len(), context.room.height);
        }
    }

    fn settle(&mut self, context: ViewContext<'_>) {
        self.pager.settle(self.all_lines(context).len(), context.room.height);
    }

    fn lines(&self, context: ViewContext<'_>) -> Vec<Line<'static>> {
        self.pager.visible(self.all_lines(context))
    }

    fn remark(&self, context: ViewContext<'_>) -> Option<String> {
        self.pager.remark(self.all_lines(context).len(), context.room.height)
    }
}
