//! The ways in which a key moves a cursor.

/// A cursor movement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
}

impl Motion {
    /// The new index after moving from `index`, in a list of `length` rows of which `page` are visible.
    pub fn apply(self, index: usize, length: usize, page: usize) -> usize {
        let target = match self {
            Self::Up => index.saturating_sub(1),
            Self::Down => index + 1,
            Self::PageUp => index.saturating_sub(page),
            Self::PageDown => index + page,
            Self::First => 0,
            Self::Last => length,
            Self::Left | Self::Right => index,
        };
        target.min(length.saturating_sub(1))
    }
}
