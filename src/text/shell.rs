//! Formats shell commands for the user to copy and paste.

use unicode_width::UnicodeWidthStr;

/// Quotes an untrusted word, if needed, for a command that may be pasted into a root shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.@:/".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else if word.contains(|character: char| character.is_ascii_control()) {
        // A printed command has no control characters, and bash and zsh read them back from this form.
        let escaped = |it: char| match it {
            '\n' => r"\n".to_owned(),
            _ if it.is_ascii_control() || matches!(it, '\'' | '\\') => format!(r"\x{:02x}", u32::from(it)),
            _ => it.to_string(),
        };
        format!("$'{}'", String::from_iter(word.chars().map(escaped)))
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The command for one item, or a loop over several.
pub fn shell_loop(variable: &str, items: &[String], command: impl Fn(&str) -> String) -> String {
    match items {
        [only] => command(only),
        _ => format!("for {variable} in {}; do {}; done", items.join(" "), command(&format!("${variable}"))),
    }
}

/// Wraps a shell command into indented lines joined by backslashes, breaking only at spaces outside quotes.
pub fn wrap_command(command: &str, cells: usize) -> Vec<String> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let words = command.split(|character| {
        is_quoted ^= character == '\'' && !is_escaped;
        is_escaped = character == '\\' && !is_quoted && !is_escaped;
        character == ' ' && !is_quoted
    });
    let mut lines = Vec::new();
    let mut line = " ".to_owned();
    for word in words {
        if line.len() > 1 && line.width() + word.width() + 3 > cells {
            lines.push(line + " \\");
            line = "   ".to_owned();
        }
        line.extend([" ", word]);
    }
    lines.push(line);
    lines
}
