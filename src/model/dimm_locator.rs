//! Finds the socket and the channel in the free text with which each firmware names its DIMM slots.

use std::collections::{BTreeMap, BTreeSet};

use crate::sample::DimmSlot;

type SocketSpelling<'a> = &'a dyn Fn(&DimmSlot) -> Option<u32>;

/// Some Xeons have three, and no EPYC has more than two.
const MAX_SLOTS_PER_CHANNEL: usize = 3;

/// The runs of letters and the runs of digits, in capitals: `P1-DIMMA1` gives `P`, `1`, `DIMMA` and `1`.
fn words(text: &str) -> Vec<String> {
    let text = text.to_ascii_uppercase().into_bytes();
    let class = |byte: &u8| (byte.is_ascii_alphabetic(), byte.is_ascii_digit());
    let runs = text.chunk_by(|a, b| class(a) == class(b)).filter(|run| run[0].is_ascii_alphanumeric());
    runs.map(|run| String::from_utf8_lossy(run).into_owned()).collect()
}

fn is_letter(word: &str) -> bool {
    matches!(word.as_bytes(), [b'A'..=b'Z'])
}

fn socket_number(text: &str) -> Option<u32> {
    let words = words(text);
    let is_socket = |word: &str| matches!(word, "P" | "CPU" | "PROC" | "SOCKET");
    words.windows(2).filter(|pair| is_socket(&pair[0])).find_map(|pair| pair[1].parse().ok())
}

/// Dell's slots are `A1` to `A12` for the first socket, and `B1` to `B12` for the second.
fn socket_letter(locator: &str) -> Option<u32> {
    match &words(locator)[..] {
        [letter, _] if is_letter(letter) => Some(u32::from(letter.as_bytes()[0] - b'A')),
        _ => None,
    }
}

/// From `CHANNEL A`, `ChannelA` or `Channel2`.
fn named_channel(text: &str) -> Option<String> {
    let mut words = words(text).into_iter().skip_while(|word| !word.starts_with("CHANNEL"));
    let suffix = words.next()?.split_off("CHANNEL".len());
    let channel = if suffix.is_empty() { words.next()? } else { suffix };
    (is_letter(&channel) || channel.parse::<u8>().is_ok()).then_some(channel)
}

/// From `DIMMC1`, `CPU1_DIMM_A1`, `DIMM_P0_A0` or `CPU0_A0`. It is the letter that is printed on the board.
fn channel_letter(locator: &str) -> Option<String> {
    let words = words(locator);
    let [.., letter, slot] = &words[..] else { return None };
    let is_bare = words.len() == 2 && is_letter(letter);
    let letter = letter.strip_prefix("DIMM").unwrap_or(letter);
    (is_letter(letter) && !is_bare && slot.parse::<u8>().is_ok_and(|slot| slot <= 2)).then(|| letter.to_owned())
}

/// From Fujitsu's `DIMM-1A`: the slot within its channel, and then a letter that runs on from socket to socket.
fn running_letter(locator: &str) -> Option<String> {
    match &words(locator)[..] {
        [dimm, slot, letter] if dimm == "DIMM" && matches!(&**slot, "1" | "2" | "3") && is_letter(letter) => {
            Some(letter.clone())
        }
        _ => None,
    }
}

/// Sorts `A5` before `A10`.
pub fn natural_order(label: &str) -> Vec<(Option<u64>, String)> {
    words(label).into_iter().map(|word| (word.parse().ok(), word)).collect()
}

/// The socket of each slot, counted from 0, if one spelling fits all slots and the machine. `wired` is the number of
/// the processor's channels.
pub fn sockets(slots: &[DimmSlot], socket_count: usize, wired: Option<usize>) -> Option<Vec<u32>> {
    let letters = BTreeSet::from_iter(slots.iter().filter_map(|slot| running_letter(&slot.locator)));
    // The board may have a socket without a processor, or fewer channels than its processors.
    let letters_per_socket = [wired, letters.len().checked_div(socket_count)]
        .into_iter()
        .flatten()
        .find(|&each| each > 0 && letters.len().is_multiple_of(each) && letters.len() / each >= socket_count);
    let by_running_letter =
        |slot: &DimmSlot| Some((letters.range(..running_letter(&slot.locator)?).count() / letters_per_socket?) as u32);
    let spellings: [SocketSpelling<'_>; 5] = [
        &|slot| socket_number(&slot.locator),
        &|slot| socket_number(&slot.bank),
        &|slot| socket_letter(&slot.locator),
        &by_running_letter,
        &|_| Some(0),
    ];
    spellings.into_iter().find_map(|spelling| {
        let numbers: Vec<u32> = slots.iter().map(spelling).collect::<Option<_>>()?;
        let first = *numbers.iter().min().filter(|&&first| first <= 1)?;
        let sockets = Vec::from_iter(numbers.iter().map(|number| number - first));
        // A socket without a processor has slots, but no DIMM.
        let has_processor =
            |(slot, &socket): (&DimmSlot, &u32)| slot.bytes == Some(0) || (socket as usize) < socket_count;
        let covers_all = (0..socket_count as u32).all(|socket| sockets.contains(&socket));
        (covers_all && slots.iter().zip(&sockets).all(has_processor)).then_some(sockets)
    })
}

/// The channel of each slot, if one spelling fits all slots.
pub fn channels(slots: &[DimmSlot], sockets: &[u32]) -> Option<Vec<String>> {
    let spellings: [fn(&DimmSlot) -> Option<String>; 4] = [
        |slot| named_channel(&slot.locator),
        |slot| channel_letter(&slot.locator),
        |slot| named_channel(&slot.bank),
        |slot| running_letter(&slot.locator),
    ];
    spellings.into_iter().find_map(|spelling| {
        let channels: Vec<String> = slots.iter().map(spelling).collect::<Option<_>>()?;
        let mut counts = BTreeMap::new();
        sockets.iter().zip(&channels).for_each(|key| *counts.entry(key).or_insert(0) += 1);
        let is_plausible = counts.values().all(|&slots| slots <= MAX_SLOTS_PER_CHANNEL);
        is_plausible.then_some(channels)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(labels: &[(&str, &str)], socket_count: usize) -> String {
        let slot = |&(locator, bank): &(&str, &str)| DimmSlot {
            locator: locator.into(),
            bank: bank.into(),
            ..DimmSlot::default()
        };
        let slots = Vec::from_iter(labels.iter().map(slot));
        let Some(sockets) = sockets(&slots, socket_count, None) else { return "unknown".into() };
        let channels = channels(&slots, &sockets).unwrap_or_else(|| vec!["?".into(); slots.len()]);
        Vec::from_iter(sockets.iter().zip(channels).map(|(socket, channel)| format!("{socket}{channel}"))).join(" ")
    }

    #[test]
    fn each_spelling_gives_its_sockets_and_channels() {
        for (labels, sockets, expected) in [
            ([("DIMM 0", "P0 CHANNEL A"), ("DIMM 0", "P1 CHANNEL L")], 2, "0A 1L"),
            ([("DIMMC1", "P0_Node0_Channel2_Dimm0"), ("DIMMD2", "P0_Node0_Channel3_Dimm1")], 1, "0C 0D"),
            ([("P1-DIMMA1", "P0_Node0_Channel0_Dimm0"), ("P2-DIMMH1", "P0_Node1_Channel0_Dimm0")], 2, "0A 1H"),
            ([("CPU1_DIMM_A1", "BANK 0"), ("cpu2_dimm_b1", "BANK 0")], 2, "0A 1B"),
            ([("DIMM_P0_A0", ""), ("DIMM_P1_I0", "")], 2, "0A 1I"),
            ([("PROC 1 DIMM 3", "Not Specified"), ("PROC 2 DIMM 1", "Not Specified")], 2, "0? 1?"),
            ([("DIMM-1A", "NODE 1"), ("DIMM-1M", "NODE 13")], 2, "0A 1M"),
            ([("A1", ""), ("B2", "")], 2, "0? 1?"),
            ([("DIMM 1", "P0 CHANNEL A"), ("DIMM 2", "P0 CHANNEL B")], 2, "unknown"),
            ([("", ""), ("数", "")], 1, "0? 0?"),
        ] {
            assert_eq!(places(&labels, sockets), expected, "{labels:?}");
        }
    }
}
