//! Text from outside, made harmless once where it is read, and the helpers that fit text into cells.

use std::fmt::{self, Write};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// One line that cannot steer a terminal or reorder its neighbours.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Text(Arc<str>);

impl<S: AsRef<str> + ?Sized> From<&S> for Text {
    fn from(raw: &S) -> Self {
        let raw = raw.as_ref();
        if !raw.contains(steers_display) {
            return Self(raw.into());
        }
        let mut clean = String::new();
        for character in raw.chars() {
            // Writing to a String cannot fail.
            let _ = match character {
                '\n' | '\r' | '\t' => write!(clean, "{}", character.escape_default()),
                _ if character.is_ascii_control() => write!(clean, "\\x{:02x}", u32::from(character)),
                _ if steers_display(character) => write!(clean, "{}", character.escape_unicode()),
                _ => clean.write_char(character),
            };
        }
        Self(clean.into())
    }
}

impl From<String> for Text {
    fn from(raw: String) -> Self {
        Self::from(&raw)
    }
}

/// Control codes, line separators, and the invisible marks that change the direction of writing.
fn steers_display(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        )
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// The length in bytes of the longest start of `text` that fits into `cells`.
fn fitting(text: &str, cells: usize) -> usize {
    let ends = text.char_indices().map(|(index, character)| index + character.len_utf8());
    ends.take_while(|&end| text[..end].width() <= cells).last().unwrap_or(0)
}

/// Cuts `text` to at most `cells`, with an ellipsis where something is lost.
pub fn shorten(text: &str, cells: usize) -> String {
    match cells {
        _ if text.width() <= cells => text.to_owned(),
        0 => String::new(),
        _ => format!("{}…", &text[..fitting(text, cells - 1)]),
    }
}

/// Makes `text` exactly `cells` wide.
pub fn fit(text: &str, cells: usize, align: Align) -> String {
    let text = shorten(text, cells);
    let padding = " ".repeat(cells.saturating_sub(text.width()));
    match align {
        Align::Left => text + &padding,
        Align::Right => padding + &text,
    }
}

/// Breaks `text` into lines of at most `cells`, after a comma near the end or else at a space.
pub fn wrap(mut text: &str, cells: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while text.width() > cells {
        let limit = fitting(text, cells).max(text.ceil_char_boundary(1));
        let late_comma = text[..limit].rfind(',').filter(|&comma| comma >= limit / 2 && limit - comma <= 14);
        let space = text[..limit].rfind([' ', ',']).filter(|_| !text[limit..].starts_with(' '));
        let end = late_comma.or(space).map_or(limit, |gap| gap + 1);
        lines.push(text[..end].trim_end());
        text = text[end..].trim_start();
    }
    if lines.is_empty() || !text.is_empty() {
        lines.push(text);
    }
    lines
}

/// Breaks a shell command into indented lines that still run as one: at spaces outside quotes, with a backslash.
pub fn wrap_command(command: &str, cells: usize) -> Vec<String> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let words = command.split(|character| {
        is_quoted ^= character == '\'' && !is_escaped;
        is_escaped = character == '\\' && !is_quoted && !is_escaped;
        character == ' ' && !is_quoted
    });
    let mut lines = vec![" ".to_owned()];
    for word in words {
        if let Some(line) = lines.last_mut().filter(|line| line.len() > 1 && line.width() + word.width() + 3 > cells) {
            line.push_str(" \\");
            lines.push("   ".to_owned());
        }
        lines.iter_mut().rev().take(1).for_each(|line| line.extend([" ", word]));
    }
    lines
}

/// Replaces each character by ASCII of the same width, so that columns stay aligned.
pub fn to_ascii(text: &str) -> String {
    let mut ascii = String::with_capacity(text.len());
    for character in text.chars() {
        let plain = match character {
            _ if character.is_ascii() => character,
            '–' | '─' => '-',
            '…' | '·' | '░' => '.',
            '▂' => ',',
            '▾' | '↓' | '▼' => 'v',
            '▸' | '›' | '→' | '▶' => '>',
            '↑' | '▲' | '▔' => '^',
            '←' => '<',
            '×' => 'x',
            '│' | '▏' | '▎' | '▍' => '|',
            '┌' | '┐' | '└' | '┘' | '▒' | '▄' => '+',
            '▁' => '_',
            '▃' => ':',
            '▅' | '━' => '=',
            '▓' | '▆' | '●' => '*',
            '█' | '▇' | '▉' | '▊' | '▋' | '▌' => '#',
            '°' => ' ',
            _ => {
                ascii.extend(std::iter::repeat_n('?', character.width().unwrap_or(0)));
                continue;
            }
        };
        ascii.push(plain);
    }
    ascii
}

/// For a command that is meant to be pasted into a root shell, where somebody else chose the word.
pub fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.@:/".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `1 thread`, `2 threads`, `3 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn escapes_and_newlines_become_visible_text() {
        assert_eq!(&*Text::from("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn wide_characters_count_as_two_cells() {
        assert_eq!(fit("数据库", 5, Align::Left), "数据…");
        assert_eq!(fit("数据库", 4, Align::Right), " 数…");
        assert_eq!(to_ascii("数 ▸ é"), "?? > ?");
    }

    #[test]
    fn lists_wrap_after_commas_and_sentences_at_spaces() {
        assert_eq!(wrap("0,2,4,6,8,10", 7), ["0,2,4,", "6,8,10"]);
        assert_eq!(wrap("run it as root", 6), ["run it", "as", "root"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn cleaning_leaves_no_control_code_and_is_final(raw in any::<Vec<char>>()) {
            let clean = Text::from(String::from_iter(raw));
            prop_assert!(!clean.contains(char::is_control));
            prop_assert_eq!(Text::from(&*clean), clean);
        }

        #[test]
        fn wrapping_loses_only_spaces(text in "[a-c数, ]{0,40}", cells in 2..12usize) {
            let lines = wrap(&text, cells);
            prop_assert!(lines.iter().all(|line| line.width() <= cells));
            prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
            prop_assert_eq!(fit(&text, cells, Align::Left).width(), cells);
        }
    }
}
