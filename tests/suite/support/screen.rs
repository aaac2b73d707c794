//! The screen's state, driven without a terminal.

use std::fs::File;
use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use epyctop::internals::feed::{DisplayData, Player, Seek};
use epyctop::internals::record::Recording;
use epyctop::internals::sample::Sample;
use epyctop::internals::sysfs::SysFs;
use epyctop::internals::tui::{App, ColourDepth, Effect, Settings, Theme};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Rect, Size};
use ratatui::widgets::Widget;

pub const COLOURFUL: Theme = Theme { colours: ColourDepth::Ansi256, ascii: false };

pub fn sysroot(machine: &str) -> Sample {
    epyctop::internals::collect::sysroot_sample(&SysFs::sysroot(super::machine(machine).as_ref()).unwrap()).unwrap()
}

pub fn recording(machine: &str) -> String {
    super::fixture(&format!("{machine}-modelled.etop")).display().to_string()
}

/// A modelled recording, paused twenty seconds in.
pub fn player(machine: &str) -> Player {
    let mut player = Player::replay(Recording::open(File::open(recording(machine)).unwrap()).unwrap(), false).unwrap();
    player.seek(Seek::To("20s".parse().unwrap()), Instant::now()).unwrap();
    player
}

/// The same moment, as if it were live.
pub fn display_data(machine: &str) -> DisplayData {
    DisplayData { timeline: None, ..player(machine).display_data() }
}

pub struct Screen {
    pub app: App,
    pub effects: Vec<Effect>,
    size: Size,
}

impl Screen {
    /// A modelled machine, twenty seconds into its story, as if it were live.
    pub fn of(machine: &str, width: u16, height: u16) -> Self {
        Self::new(display_data(machine), COLOURFUL, width, height)
    }

    pub fn new(display_data: DisplayData, theme: Theme, width: u16, height: u16) -> Self {
        let settings = Settings { theme, zone: jiff::tz::TimeZone::UTC, read_only: None, process: None };
        let size = Size { width, height };
        Self { app: App::new(settings, display_data, size), effects: Vec::new(), size }
    }

    /// `\r` is Enter, `\x1b` Esc and `\t` Tab.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\r' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                '\t' => KeyCode::Tab,
                _ => KeyCode::Char(key),
            };
            self.send(&Event::Key(code.into()));
        }
        self
    }

    pub fn click(&mut self, column: u16, row: u16) -> &mut Self {
        let kind = MouseEventKind::Down(MouseButton::Left);
        self.send(&Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
    }

    pub fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.size = Size { width, height };
        self.send(&Event::Resize(width, height))
    }

    pub fn send(&mut self, event: &Event) -> &mut Self {
        self.effects.extend(self.app.handle(event));
        self
    }

    pub fn buffer(&self) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, self.size.width, self.size.height));
        self.app.render(buffer.area, &mut buffer);
        buffer
    }

    /// Draws into the corner of a larger buffer: nothing may land outside, and the title and the keys must be there.
    #[track_caller]
    pub fn assert_drawn_within_its_area(&self) {
        let area = Rect::new(0, 0, self.size.width, self.size.height);
        let mut buffer = Buffer::empty(Rect::new(0, 0, area.width + 20, area.height + 20));
        self.app.render(area, &mut buffer);
        let mut outside = buffer.area.positions().filter(|&position| !area.contains(position));
        assert_eq!(outside.find(|&position| buffer[position] != Cell::EMPTY), None, "{}", self.text());
        if area.width >= 20 && area.height >= 7 {
            let text = self.text();
            let mut lines = text.lines();
            assert!(lines.next().unwrap().contains("model-") && !lines.last().unwrap().is_empty(), "{text}");
        }
    }

    pub fn text(&self) -> String {
        let buffer = self.buffer();
        let rows = buffer.content.chunks(self.size.width.max(1).into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
    }
}
