//! The menu of the columns to sort by, which is drawn over the view.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Block, Clear, Paragraph, Widget};

use super::motion::Motion;
use super::theme::Theme;
use crate::text::{Align, fit};

const WIDTH: u16 = 18;

pub struct SortMenu {
    choices: Vec<String>,
    pub cursor: usize,
}

impl SortMenu {
    /// It opens on the present order.
    pub fn new(choices: Vec<(String, bool)>) -> Self {
        let cursor = choices.iter().position(|&(_, is_present)| is_present).unwrap_or(0);
        Self { choices: choices.into_iter().map(|(label, _)| label).collect(), cursor }
    }

    pub fn step(&mut self, motion: Motion) {
        self.cursor = motion.apply(self.cursor, self.choices.len(), self.choices.len());
    }

    /// The entry at a position in the view.
    pub fn entry_at(&self, x: usize, y: usize) -> Option<usize> {
        y.checked_sub(1).filter(|&index| index < self.choices.len() && x < WIDTH.into())
    }

    pub fn render(&self, view: Rect, buffer: &mut Buffer, theme: Theme) {
        let area = Rect { width: WIDTH, height: self.choices.len() as u16 + 2, ..view }.intersection(view);
        let line = |(index, label): (usize, &String)| {
            let text = format!("{} {label}", if index == self.cursor { '▸' } else { ' ' });
            Line::styled(fit(&text, usize::from(WIDTH) - 2, Align::Left), theme.selected_if(index == self.cursor))
        };
        let border = Block::bordered().title(" Sort by ").border_style(theme.accent());
        Clear.render(area, buffer);
        Paragraph::new(Vec::from_iter(self.choices.iter().enumerate().map(line))).block(border).render(area, buffer);
    }
}
