//! Commands that are printed for somebody to paste.

use unicode_width::UnicodeWidthStr;

/// For a command that is meant to be pasted into a root shell, where somebody else chose the word.
pub fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.@:/".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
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
