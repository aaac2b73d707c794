//! Fits text to a width in terminal cells. A character may be two cells wide.

use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// The length in bytes of the longest prefix of `text` that fits into `cells`.
fn fitting_prefix_len(text: &str, cells: usize) -> usize {
    let ends = text.char_indices().map(|(index, character)| index + character.len_utf8());
    ends.take_while(|&end| text[..end].width() <= cells).last().unwrap_or(0)
}

/// Truncates `text` to at most `cells`, ending in an ellipsis if anything was cut. A number is dropped entirely rather
/// than cut, because its first digits would read as a different number.
pub fn shorten(text: &str, cells: usize) -> String {
    if text.width() <= cells {
        return text.to_owned();
    }
    let Some(room) = cells.checked_sub(1) else { return String::new() };
    let (kept, lost) = text.split_at(fitting_prefix_len(text, room));
    let is_digit = |character: char| character.is_ascii_digit();
    format!("{}…", if lost.starts_with(is_digit) { kept.trim_end_matches(is_digit) } else { kept })
}

/// The first 40 characters of some input, for quoting in an error message.
pub fn excerpt(text: &str) -> String {
    text.chars().take(40).collect()
}

/// Pads or truncates `text` to exactly `cells`.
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
    while let Some(fits) = Some(fitting_prefix_len(text, cells)).filter(|&fits| fits < text.len()) {
        let limit = fits.max(text.ceil_char_boundary(1));
        let late_comma = text[..limit].rfind(',').filter(|&comma| comma >= limit / 2 && limit - comma <= 14);
        let space = if text[limit..].starts_with(' ') { None } else { text[..limit].rfind([' ', ',']) };
        let end = late_comma.or(space).map_or(limit, |gap| gap + 1);
        lines.push(text[..end].trim_end());
        text = text[end..].trim_start();
    }
    if lines.is_empty() || !text.is_empty() {
        lines.push(text);
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn wide_characters_count_as_two_cells() {
        assert_eq!(fit("数据库", 5, Align::Left), "数据…");
        assert_eq!(fit("数据库", 4, Align::Right), " 数…");
        assert_eq!(crate::text::to_ascii("数 ▸ é"), "?? > ?");
    }

    #[test]
    fn a_number_is_never_cut() {
        assert_eq!([13, 14].map(|cells| shorten("CPU 16-31,400-415", cells)), ["CPU 16-31,…", "CPU 16-31,400…"]);
    }

    #[test]
    fn lists_wrap_after_commas_and_sentences_at_spaces() {
        assert_eq!(wrap("0,2,4,6,8,10", 7), ["0,2,4,", "6,8,10"]);
        assert_eq!(wrap("run it as root", 6), ["run it", "as", "root"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn wrapping_loses_only_spaces(text in "[a-c数, ]{0,40}", cells in 2..12usize) {
            let lines = wrap(&text, cells);
            prop_assert!(lines.iter().all(|line| line.width() <= cells));
            prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
            prop_assert_eq!(fit(&text, cells, Align::Left).width(), cells);
        }
    }
}
