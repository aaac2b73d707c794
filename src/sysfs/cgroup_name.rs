//! A cgroup's name may have any byte but a slash and a newline. epyctop keeps and shows it with `%XX` for each byte that
//! cannot be printed or typed, and opens its files by the raw name. `\xXX` would not do, since systemd's names have that.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::text::{is_unsafe_to_print, shell_word};

fn escaped_byte(bytes: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *bytes else { return None };
    let digit = |digit: u8| char::from(digit).to_digit(16).filter(|_| !digit.is_ascii_lowercase());
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

/// For a name or a path.
pub fn escape(raw: &[u8]) -> String {
    let mut text = String::with_capacity(raw.len());
    let hexadecimal = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("%{byte:02X}")));
    for chunk in raw.utf8_chunks() {
        let valid = chunk.valid();
        for (start, character) in valid.char_indices() {
            let (own, rest) = valid[start..].split_at(character.len_utf8());
            // Arguments are trimmed.
            let is_last_space = character.is_whitespace() && (rest.is_empty() || rest.starts_with('/'));
            if is_last_space || is_unsafe_to_print(character) || escaped_byte(&valid.as_bytes()[start..]).is_some() {
                text += &hexadecimal(own.as_bytes());
            } else {
                text.push(character);
            }
        }
        text += &hexadecimal(chunk.invalid());
    }
    text
}

pub fn unescape(text: &str) -> Vec<u8> {
    let mut raw = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let [first, ..] = *rest {
        let (byte, length) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 3));
        raw.push(byte);
        rest = &rest[length..];
    }
    raw
}

/// The path by which a file is opened. Only those in the cgroup hierarchies are escaped.
pub fn raw_path(path: &str) -> Cow<'_, Path> {
    if path.contains('%') && path.contains("fs/cgroup/") {
        Cow::Owned(PathBuf::from(OsString::from_vec(unescape(path))))
    } else {
        Cow::Borrowed(Path::new(path))
    }
}

/// The raw path as a word of a shell command. `printf` gives the bytes that cannot be pasted, in any shell.
pub fn shell_path(path: &str) -> String {
    let raw = unescape(path);
    if raw == path.as_bytes() {
        return shell_word(path);
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    let format =
        raw.iter().map(|&byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:03o}") });
    format!("\"$(printf '{}')\"", String::from_iter(format))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::text::Text;

    #[test]
    fn only_what_cannot_be_printed_or_typed_is_escaped() {
        let names: [&[u8]; 5] = [b"night\tjobs", b"caf\xe9", b"a b /c ", br"50% caf\x2d", b"%41"];
        assert_eq!(names.map(escape), ["night%09jobs", "caf%E9", "a b%20/c%20", r"50% caf\x2d", "%2541"]);
    }

    #[test]
    fn a_shell_gets_the_raw_path() {
        let raw = b"/a'$b\t/caf\xe9 /50%";
        let script = format!("printf %s {}", shell_path(&escape(raw)));
        assert_eq!(std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout, raw);
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn any_name_comes_back_from_its_printed_form(
            raw in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"%0Aa /"[..])], 0..12),
        ) {
            prop_assert_eq!(unescape(Text::from(escape(&raw)).trim_end()), raw);
        }
    }
}
