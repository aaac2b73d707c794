//! Sets up the terminal and restores it on every exit path. Nothing here may panic when the terminal is gone,
//! which rules out ratatui's `Terminal`, `init` and `restore`: they report failure with `eprintln!`.

use std::io::{self, Write};
use std::time::Duration;
use std::{panic, process};

use crossterm::{cursor, event, execute, style, terminal};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Size};
use ratatui::widgets::Widget;

use super::app::App;
use crate::sys::terminal::StopTarget;

/// Clicks and the wheel only. crossterm's own command also reports every movement, which floods a slow link.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";
/// For a terminal that does not know its size, such as a serial console.
const DEFAULT_SIZE: Size = Size { width: 80, height: 24 };
const MAX_SIDE: u16 = 1000;
const PANIC_STATUS: i32 = 101;

pub struct TerminalGuard {
    /// What the terminal shows.
    shown: Buffer,
    /// The previous frame, kept to reuse its allocation.
    spare: Buffer,
}

impl TerminalGuard {
    pub fn open() -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            restore();
            report(info);
            // A monitor whose sampler has died must not go on showing its last figures as live ones.
            process::exit(PANIC_STATUS);
        }));
        // crossterm reports resizes only after its first poll, so poll before reading the size.
        event::poll(Duration::ZERO)?;
        let mut screen = Self { shown: Buffer::default(), spare: Buffer::default() };
        screen.repaint()?;
        Ok(screen)
    }

    pub fn size(&self) -> Size {
        self.shown.area.as_size()
    }

    /// Sends only the cells that changed, in one write.
    pub fn draw(&mut self, app: &App) -> io::Result<()> {
        let mut next = std::mem::take(&mut self.spare);
        next.resize(self.shown.area);
        next.reset();
        app.render(next.area, &mut next);
        let (changes, mut bytes) = (self.shown.diff(&next), Vec::new());
        if !changes.is_empty() {
            CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        }
        self.spare = std::mem::replace(&mut self.shown, next);
        let mut stdout = io::stdout().lock();
        stdout.write_all(&bytes).and_then(|()| stdout.flush())
    }

    /// Sets the terminal's modes again, reads its size and clears it.
    pub fn repaint(&mut self) -> io::Result<()> {
        // crossterm skips enabling raw mode if it has already done so, but a shell may have turned it off since.
        terminal::disable_raw_mode()?;
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide, style::Print(MOUSE_ON))?;
        // Pasted text must never be treated as key presses: "cp a b; sync" would pin a process.
        execute!(io::stdout(), event::EnableBracketedPaste)?;
        self.resize()
    }

    pub fn resize(&mut self) -> io::Result<()> {
        let size = match terminal::window_size() {
            Ok(size) if size.columns > 0 && size.rows > 0 => {
                Size::new(size.columns.min(MAX_SIDE), size.rows.min(MAX_SIDE))
            }
            _ => DEFAULT_SIZE,
        };
        self.shown = Buffer::empty((Position::ORIGIN, size).into());
        execute!(io::stdout(), terminal::Clear(terminal::ClearType::All))
    }

    pub fn suspend(&mut self, target: StopTarget) -> io::Result<()> {
        restore();
        target.stop();
        self.repaint()
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        restore();
    }
}

/// Restores the terminal. Errors are ignored, because they mean that it is gone.
fn restore() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(
        io::stdout(),
        event::DisableBracketedPaste,
        style::Print(MOUSE_OFF),
        terminal::LeaveAlternateScreen,
        cursor::Show
    );
}
