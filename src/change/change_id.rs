//! The name of a transaction in the undo log.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A counter, so the clock cannot reorder changes. It is written `c17`, which no pid can be taken for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChangeId(pub u64);

impl fmt::Display for ChangeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "c{}", self.0)
    }
}

impl FromStr for ChangeId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.trim().strip_prefix(['c', 'C']).and_then(|number| number.parse().ok()).map(Self).ok_or(())
    }
}
