//! Sanitizing of untrusted text, and helpers that format values and fit text to the terminal.

mod ascii;
mod cells;
mod shell;
mod units;
pub mod xml;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use ascii::{locale_is_utf8, to_ascii};
pub use cells::{Align, excerpt, fit, shorten, wrap};
use serde::{Deserialize, Deserializer, Serialize};
pub use shell::{shell_loop, shell_word, wrap_command};
pub use units::{
    ABSENT, approximate_duration, count, format_duration, listed, or_absent, parse_duration, per_second, percent, size,
    size_flag,
};

/// The length limit of a [`Text`]. A list of every second CPU out of 8,192 fits, and so does any path.
const MAX_BYTES: usize = 32 << 10;

/// One line that is safe to print: control and text-direction characters are escaped, and the length is limited.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Text(Arc<str>);

impl std::borrow::Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for Text {
    fn from(raw: &S) -> Self {
        Self::sanitize(raw.as_ref())
    }
}

impl Text {
    fn sanitize(raw: &str) -> Self {
        if raw.len() <= MAX_BYTES && !raw.contains(is_unsafe_to_print) {
            return Self(raw.into());
        }
        let mut clean = String::new();
        for character in raw.chars().take(MAX_BYTES + 1) {
            match character {
                '\n' | '\r' | '\t' => clean.extend(character.escape_default()),
                _ if character.is_ascii_control() => clean += &format!("\\x{:02x}", u32::from(character)),
                _ if is_unsafe_to_print(character) => clean.extend(character.escape_unicode()),
                _ => clean.push(character),
            }
        }
        if clean.len() > MAX_BYTES {
            clean.replace_range(clean.floor_char_boundary(MAX_BYTES - '…'.len_utf8()).., "…");
        }
        Self(clean.into())
    }
}

impl From<String> for Text {
    fn from(raw: String) -> Self {
        Self::from(&raw)
    }
}

/// Whether it is a control code, a line separator, an invisible mark such as those that change text direction, or
/// a code that XML forbids.
pub fn is_unsafe_to_print(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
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
    fn a_very_long_name_is_truncated_only_once() {
        let name = Text::from("\x01é".repeat(100_000));
        assert!(name.len() <= 32_768 && name.ends_with('…') && Text::from(&*name) == name);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn sanitizing_removes_control_codes_and_is_idempotent(raw in any::<Vec<char>>()) {
            let clean = Text::from(String::from_iter(raw));
            prop_assert!(!clean.contains(char::is_control));
            prop_assert_eq!(Text::from(&*clean), clean);
        }
    }
}
