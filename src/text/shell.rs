//! Formats shell commands for the user to copy and paste.

use unicode_width::UnicodeWidthStr;

/// Quotes an untrusted word, if needed, for a command that may be pasted into a root shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.@:/".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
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
