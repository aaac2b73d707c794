//! The screen's state, driven without a terminal.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use epyctop::internals::feed::{Moment, Player, Update};
use epyctop::internals::sample::Sample;
use epyctop::internals::source::Source;
use epyctop::internals::tui::{App, Colours, Effect, Settings, Theme};
use ratatui::buffer::Buffer;
use ratatui::layout::{Rect, Size};
use ratatui::widgets::Widget;

pub const COLOURFUL: Theme = Theme { colours: Colours::Many, ascii: false };

pub fn sysroot(machine: &str) -> Sample {
    epyctop::internals::collect::sysroot_sample(&Source::sysroot(super::machine(machine).as_ref()).unwrap())
}

pub fn story(machine: &'static str) -> Vec<Arc<Sample>> {
    static TOLD: LazyLock<Mutex<HashMap<&str, Vec<Arc<Sample>>>>> = LazyLock::new(Mutex::default);
    TOLD.lock()
        .unwrap()
        .entry(machine)
        .or_insert_with(|| crate::story::tell(&sysroot(machine)).into_iter().map(Arc::new).collect())
        .clone()
}

pub fn moment(machine: &'static str, second: usize) -> Moment {
    let samples = story(machine);
    let mut player = Player::new(Arc::clone(&samples[0]));
    samples[1..=second].iter().for_each(|sample| player.receive(Update::Next(Arc::clone(sample))));
    player.moment()
}

pub struct Screen {
    pub app: App,
    pub effects: Vec<Effect>,
    size: Size,
}

impl Screen {
    /// A modelled machine, twenty seconds into its story, as if it were live.
    pub fn of(machine: &'static str, width: u16, height: u16) -> Self {
        Self::new(moment(machine, 20), COLOURFUL, width, height)
    }

    pub fn new(moment: Moment, theme: Theme, width: u16, height: u16) -> Self {
        let settings = Settings { theme, zone: jiff::tz::TimeZone::UTC, read_only: None, process: None };
        let size = Size { width, height };
        Self { app: App::new(settings, moment, size), effects: Vec::new(), size }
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

    fn send(&mut self, event: &Event) -> &mut Self {
        self.effects.extend(self.app.handle(event));
        self
    }

    pub fn buffer(&self) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, self.size.width, self.size.height));
        self.app.render(buffer.area, &mut buffer);
        buffer
    }

    pub fn text(&self) -> String {
        let buffer = self.buffer();
        let rows = buffer.content.chunks(self.size.width.max(1).into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
    }
}
