//! ASCII output for terminals and locales without UTF-8.

use std::env;

use unicode_width::UnicodeWidthChar;

pub fn locale_is_utf8() -> bool {
    let is_set = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(is_set).unwrap_or_default();
    locale.to_lowercase().replace('-', "").contains("utf8")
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
            '✓' | '▾' | '↓' | '▼' => 'v',
            '▸' | '›' | '→' | '▶' => '>',
            '↑' | '▲' | '▔' => '^',
            '←' => '<',
            '×' => 'x',
            '│' => '|',
            '±' | '┌' | '┐' | '└' | '┘' | '▒' | '▄' | '▪' => '+',
            '▁' => '_',
            '▃' => ':',
            '▅' | '━' => '=',
            '▓' | '▆' | '●' => '*',
            '█' | '▇' | '■' => '#',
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
