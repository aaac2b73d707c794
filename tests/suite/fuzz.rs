//! The fuzz targets, on their seeds and on a few seeded mutations of them. `tests/fuzz/run` does the same at length.

#[path = "../fuzz/targets/mod.rs"]
pub mod targets;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use self::targets::TARGETS;
use crate::support::seeded;

/// A place, so many bytes to drop there, and what to put in their stead.
fn edit() -> impl Strategy<Value = (Index, usize, Vec<u8>)> {
    let words = ["", "0", "-1", " ", ",", "\n", "\0", "é", "\x1b", "4294967295", "18446744073709551615", "</a>"];
    let bytes = prop_oneof![select(words.to_vec()).prop_map(Vec::from), any::<u8>().prop_map(|byte| vec![byte])];
    (any::<Index>(), prop_oneof![Just(1), 0..12usize], bytes)
}

#[test]
fn every_seed_is_accepted() {
    for target in TARGETS {
        let refused = (target.seeds)().iter().position(|seed| !(target.run)(seed));
        assert_eq!(refused, None, "{}", target.name);
    }
}

#[test]
fn every_parser_survives_mutations() {
    for target in TARGETS {
        let inputs = (select((target.seeds)()), prop::collection::vec(edit(), 1..4));
        let result = TestRunner::new(seeded(256)).run(&inputs, |(mut input, edits)| {
            for (place, dropped, put) in edits {
                let start = place.index(input.len() + 1);
                input.splice(start..input.len().min(start + dropped), put);
            }
            (target.run)(&input);
            Ok(())
        });
        assert!(result.is_ok(), "{}: {result:?}", target.name);
    }
}
