//! Divides the screen into header, tab bar, view, status line and footer.

use ratatui::layout::{Constraint, Layout, Margin, Position, Rect, Size};

use super::widgets::ViewSize;

pub struct ScreenAreas {
    pub header: Rect,
    pub tabs: Rect,
    pub view: Rect,
    pub status: Rect,
    pub footer: Rect,
}

pub fn areas(size: Size) -> ScreenAreas {
    let inner = Rect::from((Position::ORIGIN, size)).inner(Margin::new(1, 0));
    let line = Constraint::Length(1);
    let [header, tabs, view, status, footer] =
        Layout::vertical([line, line, Constraint::Fill(1), line, line]).areas(inner);
    ScreenAreas { header, tabs, view, status, footer }
}

pub fn view_size(size: Size) -> ViewSize {
    let view = areas(size).view;
    ViewSize { width: view.width.into(), height: view.height.into() }
}
