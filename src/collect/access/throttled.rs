//! A dear reading, which is repeated only after a rest in proportion to its cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

const MIN_REST: Duration = Duration::from_secs(4);
/// The rest as a multiple of the time that the reading took: it costs at most half a percent of a CPU.
const BACK_OFF: u32 = 200;

pub struct Throttled<T>(Option<(Arc<T>, Instant)>);

impl<T> Default for Throttled<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Throttled<T> {
    /// The value in hand, which may be amended between readings.
    pub fn get(&mut self, read: impl FnOnce() -> T) -> &mut Arc<T> {
        let now = Instant::now();
        self.0.take_if(|(_, due)| now >= *due);
        let first = || (Arc::new(read()), now + MIN_REST.max(now.elapsed() * BACK_OFF));
        &mut self.0.get_or_insert_with(first).0
    }

    pub fn forget(&mut self) {
        self.0 = None;
    }
}
