//! Sets of ids, in the kernel's list (`0-3,8`) and mask (`00000000,0000010f`) notations.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, Range, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::excerpt;

/// The highest id that a set can hold: eight times what the largest kernel configuration allows.
pub const HIGHEST_ID: u32 = 65_535;

/// A numeric id. Ids have gaps, so never use one as an index into a list.
pub trait Id: Copy + Default {
    fn new(number: u32) -> Self;
    fn number(self) -> u32;
}

impl Id for u32 {
    fn new(number: u32) -> Self {
        number
    }

    fn number(self) -> u32 {
        self
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseSetError {
    #[error("'{0}' is not a number or a range such as 0-7")]
    NotAList(String),
    #[error("'{0}' is not a hexadecimal mask")]
    NotAMask(String),
    #[error("the range {0}-{1} is reversed; write {1}-{0}")]
    Backwards(u32, u32),
    #[error("ids cannot exceed {HIGHEST_ID}")]
    TooHigh,
}

/// A set of ids, stored as ranges: a socket or CCD is one or two ranges however many CPUs it has.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdSet<T> {
    /// Ascending range boundaries. Each pair is the first id of a range and the first id after it.
    edges: Vec<u32>,
    id: PhantomData<T>,
}

impl<T: Id> IdSet<T> {
    pub fn single(id: T) -> Self {
        Self::from_iter([id])
    }

    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    pub fn len(&self) -> usize {
        self.runs().map(|run| run.len()).sum()
    }

    pub fn contains(&self, id: T) -> bool {
        self.edges.partition_point(|&edge| edge <= id.number()) % 2 == 1
    }

    pub fn first(&self) -> Option<T> {
        self.edges.first().map(|&number| T::new(number))
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + '_ {
        self.runs().flatten().map(T::new)
    }

    /// The ranges of consecutive ids, in ascending order.
    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.edges.as_chunks().0.iter().map(|&[start, end]| start..end)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.runs().all(|run| other.edge_after(run.start).is_some_and(|(edge, is_inside)| is_inside && run.end <= edge))
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.runs().any(|run| other.edge_after(run.start).is_some_and(|(edge, is_inside)| is_inside || edge < run.end))
    }

    /// The next range boundary above `number`, and whether `number` is in the set.
    fn edge_after(&self, number: u32) -> Option<(u32, bool)> {
        let index = self.edges.partition_point(|&edge| edge <= number);
        Some((*self.edges.get(index)?, index % 2 == 1))
    }

    /// Reads a bit mask whose first word holds ids 0 to 63.
    pub fn from_words(words: &[u64]) -> Self {
        let used = (0u32..).zip(words).filter(|&(_, &word)| word != 0);
        used.flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| T::new(index * 64 + bit))
        })
        .collect()
    }

    /// The bit mask, in as many words as the highest id needs.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = vec![0; self.edges.last().map_or(0, |&end| end.div_ceil(64)) as usize];
        for number in self.runs().flatten() {
            words[number as usize / 64] |= 1 << (number % 64);
        }
        words
    }

    /// The bit mask in hexadecimal, without leading zeros.
    pub fn to_mask(&self) -> String {
        let digits: String = self.to_words().iter().rev().map(|word| format!("{word:016x}")).collect();
        format!("{:0>1}", digits.trim_start_matches('0'))
    }

    /// Parses a hexadecimal mask. Commas, if present, separate groups of 32 bits.
    pub fn from_mask(text: &str) -> Result<Self, ParseSetError> {
        let invalid = || ParseSetError::NotAMask(excerpt(text));
        let mut numbers = Vec::new();
        let mut offset = 0u32;
        for group in text.trim().rsplit(',') {
            if group.is_empty() {
                return Err(invalid());
            }
            let group_end = offset.saturating_add(32);
            for digit in group.chars().rev() {
                let bits = digit.to_digit(16).ok_or_else(invalid)?;
                if bits != 0 && offset > HIGHEST_ID {
                    return Err(ParseSetError::TooHigh);
                }
                numbers.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| T::new(offset + bit)));
                offset = offset.saturating_add(4);
            }
            offset = offset.max(group_end);
        }
        Ok(numbers.into_iter().collect())
    }

    fn from_runs(mut runs: Vec<Range<u32>>) -> Self {
        runs.sort_unstable_by_key(|run| run.start);
        let mut edges: Vec<u32> = Vec::new();
        for run in runs {
            match edges.last_mut() {
                Some(end) if run.start <= *end => *end = run.end.max(*end),
                _ => edges.extend([run.start, run.end]),
            }
        }
        Self { edges, id: PhantomData }
    }

    /// Merges two sets. `keep` decides from an id's membership in each whether it is in the result.
    fn combine(&self, other: &Self, keep: fn(bool, bool) -> bool) -> Self {
        let (mut left, mut right) = (0, 0);
        let mut edges = Vec::new();
        while let Some(&edge) = self.edges.get(left).into_iter().chain(other.edges.get(right)).min() {
            left += usize::from(self.edges.get(left) == Some(&edge));
            right += usize::from(other.edges.get(right) == Some(&edge));
            if keep(left % 2 == 1, right % 2 == 1) != (edges.len() % 2 == 1) {
                edges.push(edge);
            }
        }
        Self { edges, id: PhantomData }
    }

    /// The union of many sets, in one pass.
    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self
    where
        T: 'a,
    {
        Self::from_runs(sets.into_iter().flat_map(Self::runs).collect())
    }
}

impl<T: Id> BitOr for &IdSet<T> {
    type Output = IdSet<T>;

    fn bitor(self, other: Self) -> IdSet<T> {
        self.combine(other, |left, right| left || right)
    }
}

impl<T: Id> BitAnd for &IdSet<T> {
    type Output = IdSet<T>;

    fn bitand(self, other: Self) -> IdSet<T> {
        self.combine(other, |left, right| left && right)
    }
}

impl<T: Id> Sub for &IdSet<T> {
    type Output = IdSet<T>;

    fn sub(self, other: Self) -> IdSet<T> {
        self.combine(other, |left, right| left && !right)
    }
}

/// Drops ids above the limit that parsing enforces, so that every set can be written and read back.
impl<T: Id> FromIterator<T> for IdSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut runs: Vec<Range<u32>> = Vec::new();
        for number in ids.into_iter().map(T::number).filter(|&number| number <= HIGHEST_ID) {
            match runs.last_mut() {
                Some(run) if run.end == number => run.end += 1,
                _ => runs.push(number..number + 1),
            }
        }
        Self::from_runs(runs)
    }
}

impl<T: Id> FromStr for IdSet<T> {
    type Err = ParseSetError;

    fn from_str(text: &str) -> Result<Self, ParseSetError> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(parse_run).collect::<Result<_, _>>().map(Self::from_runs)
    }
}

fn parse_run(item: &str) -> Result<Range<u32>, ParseSetError> {
    let number = |digits: &str| {
        let digits = digits.trim();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(ParseSetError::NotAList(excerpt(item)));
        }
        digits.parse().ok().filter(|&number| number <= HIGHEST_ID).ok_or(ParseSetError::TooHigh)
    };
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let (first, last) = (number(first)?, number(last)?);
    if first > last {
        return Err(ParseSetError::Backwards(first, last));
    }
    Ok(first..last + 1)
}

impl<T: Id> fmt::Display for IdSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.runs().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            match run.len() {
                1 => write!(f, "{comma}{}", run.start)?,
                _ => write!(f, "{comma}{}-{}", run.start, run.end - 1)?,
            }
        }
        Ok(())
    }
}

impl<T: Id> fmt::Debug for IdSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl<T: Id> Serialize for IdSet<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Id> Deserialize<'de> for IdSet<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    type Set = IdSet<u32>;

    fn list(text: &str) -> Result<String, ParseSetError> {
        text.parse::<Set>().map(|set| set.to_string())
    }

    #[test]
    fn lists_are_sorted_and_merged() {
        assert_eq!(list(" 8, 0 - 3 ,2-5,7,\r\n").unwrap(), "0-5,7-8");
        assert_eq!(list("").unwrap(), "");
    }

    #[test]
    fn invalid_lists_give_specific_errors() {
        assert_eq!(list("7-3"), Err(ParseSetError::Backwards(7, 3)));
        assert_eq!(list("0-4294967295"), Err(ParseSetError::TooHigh));
        assert_eq!(list("1,-2"), Err(ParseSetError::NotAList("-2".into())));
    }

    #[test]
    fn masks_are_read_with_and_without_commas() {
        assert_eq!(Set::from_mask("00000001,0000010F").unwrap().to_string(), "0-3,8,32");
        assert_eq!(Set::from_mask("1,f").unwrap().to_string(), "0-3,32");
        assert_eq!(Set::from_mask(&format!("3{}", "0".repeat(256))).unwrap().to_string(), "1024-1025");
        assert_eq!(Set::from_mask(&"f".repeat(20_000)), Err(ParseSetError::TooHigh));
    }

    #[test]
    fn bit_masks_support_more_than_1024_cpus() {
        let words = "0,1024,4095".parse::<Set>().unwrap().to_words();
        assert_eq!((words.len(), words[0], words[16], words[63]), (64, 1, 1, 1 << 63));
    }

    fn numbers() -> impl Strategy<Value = BTreeSet<u32>> {
        prop::collection::btree_set(prop_oneof![0..40u32, 1000..1100u32], 0..60)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn arithmetic_agrees_with_the_standard_set(a in numbers(), b in numbers(), probe in 0..50u32) {
            let set = |numbers: &BTreeSet<u32>| numbers.iter().rev().copied().collect::<Set>();
            prop_assert_eq!(&set(&a) | &set(&b), set(&(&a | &b)));
            prop_assert_eq!(&set(&a) & &set(&b), set(&(&a & &b)));
            prop_assert_eq!(&set(&a) - &set(&b), set(&(&a - &b)));
            prop_assert_eq!(Set::union_of([&set(&a), &set(&b)]), set(&(&a | &b)));
            prop_assert_eq!(set(&a).contains(probe), a.contains(&probe));
            prop_assert_eq!(set(&a).len(), a.len());
            for (inner, outer) in [(&a, &b), (&(&a & &b), &b), (&(&a - &b), &b)] {
                prop_assert_eq!(set(inner).is_subset(&set(outer)), inner.is_subset(outer));
                prop_assert_eq!(set(inner).intersects(&set(outer)), !inner.is_disjoint(outer));
            }
            prop_assert!(set(&a).iter().eq(a));
        }

        #[test]
        fn every_notation_round_trips(numbers in numbers()) {
            let set: Set = numbers.into_iter().collect();
            prop_assert_eq!(&set.to_string().parse::<Set>().unwrap(), &set);
            prop_assert_eq!(&Set::from_mask(&set.to_mask()).unwrap(), &set);
            prop_assert_eq!(&Set::from_words(&set.to_words()), &set);
        }

        #[test]
        fn parsed_ids_stay_within_the_limit(text in "[0-9a-g, -]{0,24}") {
            for set in [text.parse(), Set::from_mask(&text)].into_iter().flatten() {
                prop_assert!(set.iter().all(|number| number <= HIGHEST_ID));
            }
        }
    }
}
