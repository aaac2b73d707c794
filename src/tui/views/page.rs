//! A page of labelled text that scrolls: the help, or a report.

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::{Scene, View};
use crate::text::{Align, fit, wrap};
use crate::tui::keys::{Action, Scope};
use crate::tui::widgets;

pub struct Section {
    pub title: String,
    /// Labels and their texts.
    pub entries: Vec<(String, String)>,
}

pub struct Page {
    sections: Vec<Section>,
    top: usize,
}

impl Page {
    pub fn new(sections: Vec<Section>) -> Self {
        Self { sections, top: 0 }
    }

    fn all_lines(&self, scene: Scene<'_>) -> Vec<Line<'static>> {
        let Scene { theme, room, .. } = scene;
        let mut lines = Vec::new();
        for Section { title, entries } in &self.sections {
            lines.push(widgets::rule([Some(title.clone())], room.width, theme));
            let label_width = entries.iter().map(|(label, _)| label.width() + 2).max().unwrap_or(0).min(room.width / 2);
            for (label, text) in entries {
                let labels = [label.as_str()].into_iter().chain(std::iter::repeat(""));
                lines.extend(labels.zip(wrap(text, room.width - label_width)).map(|(label, text)| {
                    Line::from(vec![
                        Span::styled(fit(label, label_width, Align::Left), theme.accent()),
                        text.to_owned().into(),
                    ])
                }));
            }
            lines.push(Line::default());
        }
        lines.pop();
        lines
    }

    /// How many different lines can be the top one.
    fn tops(&self, scene: Scene<'_>) -> usize {
        self.all_lines(scene).len().saturating_sub(scene.room.height) + 1
    }
}

impl View for Page {
    fn scope(&self) -> Scope {
        Scope::Page
    }

    fn act(&mut self, action: Action, scene: Scene<'_>) {
        if let Action::Move(motion) = action {
            self.top = motion.apply(self.top, self.tops(scene), scene.room.height);
        }
    }

    fn settle(&mut self, scene: Scene<'_>) {
        self.top = self.top.min(self.tops(scene) - 1);
    }

    fn lines(&self, scene: Scene<'_>) -> Vec<Line<'static>> {
        self.all_lines(scene).split_off(self.top)
    }

    fn remark(&self, scene: Scene<'_>) -> Option<String> {
        (self.top + 1 < self.tops(scene)).then(|| "↓ more".to_owned())
    }
}
