//! Divides the screen into header, tab bar, view, status line and footer.

use ratatui::layout::{Constraint, Layout, Margin, Position, Rect, Size};

use super::widgets::ViewSize;

pub struct Areas {
    pub header: Rect,
    pub tabs: Rect,
    pub view: Rect,
    pub status: Rect,
    pub footer: Rect,
}

pub fn areas(size: Size) -> Areas {
    let inner = Rect::from((Position::ORIGIN, size)).inner(Margin::new(1, 0));
    let line = Constraint::Length(1);
    let [header, tabs, view, status, footer] =
        Layout::vertical([line, line, Constraint::Fill(1), line, line]).areas(inner);
    Areas { header, tabs, view, status, footer }
}

pub fn room(size: Size) -> ViewSize {
    let view = areas(size).view;
    ViewSize { width: view.width.into(), height: view.height.into() }
}
