//! Parses the number notations that people and other tools use: lists, strides, exclusions and masks.

use super::error::SelectorError;
use crate::ids::{IdSet, ParseSetError};
use crate::text::excerpt;

/// Converts to lower case and removes spaces. Numbers separated by spaces, as numactl prints them, become a list.
pub fn normalize(selector: &str) -> String {
    let mut normalized = String::new();
    for word in selector.to_lowercase().replace(['–', '−'], "-").replace("..", "-").split_whitespace() {
        let after_number = normalized.ends_with(|last: char| last.is_ascii_digit()) && !normalized.ends_with("l3");
        if after_number && word.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            normalized.push(',');
        }
        normalized.push_str(word);
    }
    normalized
}

/// Parses taskset's `0xff`, hwloc's `0x00000001,,0x000000ff` or the kernel's `00000001,000000ff`. `None` if not a mask.
pub fn as_mask(operand: &str) -> Result<Option<IdSet<u32>>, SelectorError> {
    let groups = || operand.split(',').map(|group| group.strip_prefix("0x").unwrap_or(group));
    let is_hexadecimal = operand.chars().all(|digit| digit.is_ascii_hexdigit() || digit == ',');
    if operand.starts_with("0x") || (is_hexadecimal && groups().any(|group| group.len() == 8)) {
        if groups().skip(1).any(|group| !matches!(group, "" | "0") && group.len() != 8) {
            return Err(ParseSetError::NotAMask(excerpt(operand)).into());
        }
        let digits: Vec<&str> = groups().map(|group| if group.is_empty() { "0" } else { group }).collect();
        return Ok(Some(IdSet::from_mask(&digits.join(","))?));
    }
    // Leading zeros are ambiguous: on a machine with 16 CPUs, `smp_affinity` shows CPU 4 as 0010.
    let is_ambiguous = is_hexadecimal && groups().any(|group| group.len() > 1 && group.starts_with('0'));
    if is_ambiguous { Err(SelectorError::Ambiguous(excerpt(operand))) } else { Ok(None) }
}

/// Parses a list, with taskset's strides (`0-15:2`), libvirt's exclusions (`0-7,^3`) and the kernel's groups
/// (`0-15:2/4`). As in the kernel, `n` stands for the `last` number.
pub fn parse_numbers(list: &str, last: u32) -> Result<IdSet<u32>, SelectorError> {
    let number = |piece: &str| match piece.strip_prefix('n') {
        Some(separator @ ("" | "," | "-" | ":" | "/")) => format!("{last}{separator}"),
        _ => piece.to_owned(),
    };
    let list: &str = &list.split_inclusive([',', '-', ':', '/', '^']).map(number).collect::<String>();
    if list.contains(':') && list.contains(char::is_alphabetic) {
        return Err(SelectorError::Nested(excerpt(list)));
    }
    if !list.contains([':', '^']) {
        return Ok(list.parse()?);
    }
    list.split(',').try_fold(IdSet::default(), |so_far, item| {
        let named = item.strip_prefix('^').unwrap_or(item);
        let (range, stride) = named.split_once(':').unwrap_or((named, "1"));
        let (used, group) = stride.split_once('/').unwrap_or(("1", stride));
        let is_valid =
            |&(used, group): &(usize, usize)| group > 0 && used <= group && (group == 1 || range.contains('-'));
        let stride = used.parse().ok().zip(group.parse().ok()).filter(is_valid);
        let (used, group) = stride.ok_or_else(|| SelectorError::Stride(excerpt(item)))?;
        let range: IdSet<u32> = range.parse()?;
        let numbers =
            range.iter().enumerate().filter(|(index, _)| index % group < used).map(|(_, number)| number).collect();
        match item.starts_with('^') {
            true if so_far.intersects(&numbers) => Ok(&so_far - &numbers),
            true => Err(SelectorError::UselessExclusion(excerpt(item))),
            false => Ok(&so_far | &numbers),
        }
    })
}
