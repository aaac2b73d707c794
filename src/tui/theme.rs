//! Colours that are legible on light and dark backgrounds. Plain text uses the terminal's default colours.

use std::env;

use ratatui::style::{Color, Modifier, Style};

use crate::findings::Severity;
use crate::text::locale_is_utf8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColourDepth {
    None,
    Ansi16,
    Ansi256,
}

#[derive(Clone, Copy, Debug)]
pub struct Theme {
    pub colours: ColourDepth,
    pub ascii: bool,
}

/// A percentage as one of six levels. Level 0 is close to zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeatLevel(pub usize);

impl HeatLevel {
    /// The lower bound of each level.
    pub const STEPS: [f64; 6] = [0.0, 5.0, 25.0, 50.0, 75.0, 90.0];

    pub fn of(percent: f64) -> Self {
        Self(Self::STEPS.iter().rposition(|&start| percent >= start).unwrap_or(0))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Theme {
    pub fn from_environment(ascii: bool) -> Self {
        let term = variable("TERM").unwrap_or_default();
        let has_256 = ["256", "direct", "kitty", "alacritty", "foot", "ghostty"].iter().any(|sign| term.contains(sign));
        let colours = if variable("NO_COLOR").is_some() || term.starts_with("vt") {
            ColourDepth::None
        } else if has_256 || variable("COLORTERM").is_some() {
            ColourDepth::Ansi256
        } else {
            ColourDepth::Ansi16
        };
        Self { colours, ascii: ascii || !locale_is_utf8() }
    }

    fn colour(self, ansi256: u8, ansi16: Color) -> Color {
        match self.colours {
            ColourDepth::None => Color::Reset,
            ColourDepth::Ansi16 => ansi16,
            ColourDepth::Ansi256 => Color::Indexed(ansi256),
        }
    }

    pub fn plain(self) -> Style {
        Style::new()
    }

    pub fn bold(self) -> Style {
        Style::new().add_modifier(Modifier::BOLD)
    }

    pub fn bold_if(self, is_bold: bool) -> Style {
        if is_bold { self.bold() } else { self.plain() }
    }

    /// Secondary text. The only grey in the 16-colour palette is the background of some themes, so that uses DIM.
    pub fn dim(self) -> Style {
        match self.colours {
            ColourDepth::Ansi256 => Style::new().fg(Color::Indexed(244)),
            _ => Style::new().add_modifier(Modifier::DIM),
        }
    }

    pub fn accent(self) -> Style {
        Style::new().fg(self.colour(32, Color::Cyan))
    }

    /// The colour of memory figures, which distinguishes them from CPU time.
    pub fn memory(self) -> Style {
        Style::new().fg(self.colour(133, Color::Magenta))
    }

    pub fn warning(self) -> Style {
        self.bold().fg(self.colour(166, Color::Red))
    }

    pub fn severity(self, level: Severity) -> Style {
        if level == Severity::Warn { self.warning() } else { self.accent() }
    }

    /// The cursor. It has no colour in the 16-colour palette, where none contrasts with both white and black.
    pub fn selected(self) -> Style {
        let base = if self.colours == ColourDepth::Ansi256 { self.accent() } else { self.plain() };
        base.add_modifier(Modifier::REVERSED | Modifier::BOLD)
    }

    pub fn selected_if(self, is_selected: bool) -> Style {
        if is_selected { self.selected() } else { self.plain() }
    }

    pub fn heat_colour(self, heat: HeatLevel) -> Color {
        match heat.0 {
            0 => self.colour(244, Color::Reset),
            1 => self.colour(67, Color::Cyan),
            2 => self.colour(71, Color::Green),
            3 => self.colour(178, Color::Yellow),
            4 => self.colour(208, Color::Magenta),
            _ => self.colour(167, Color::Red),
        }
    }

    /// One of eight colours that tell things apart, without ranking them.
    pub fn category(self, index: usize) -> Style {
        use Color::{Blue, Cyan, Green, LightMagenta, LightRed, Magenta, Red, Yellow};
        let palette = [
            (167, Red),
            (32, Cyan),
            (71, Green),
            (178, Yellow),
            (133, Magenta),
            (63, Blue),
            (208, LightRed),
            (205, LightMagenta),
        ];
        let (ansi256, ansi16) = palette[index % palette.len()];
        self.bold().fg(self.colour(ansi256, ansi16))
    }

    pub fn heat(self, heat: HeatLevel) -> Style {
        if heat.0 == 0 { self.dim() } else { Style::new().fg(self.heat_colour(heat)) }
    }
}
