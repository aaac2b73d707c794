//! Caches an expensive reading for a time that is proportional to its cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

const MIN_CACHE_TIME: Duration = Duration::from_secs(4);
/// The cache time as a multiple of the time that the reading took, so that it costs at most half a percent of a CPU.
const BACK_OFF: u32 = 200;

#[derive(Default)]
pub struct CachedReading<T>(Option<(Arc<T>, Instant)>);

impl<T> CachedReading<T> {
    /// The cached value, which the caller may update between readings.
    pub fn get(&mut self, read: impl FnOnce() -> T) -> &mut Arc<T> {
        let now = Instant::now();
        self.0.take_if(|(_, due)| now >= *due);
        let first = || (Arc::new(read()), now + MIN_CACHE_TIME.max(now.elapsed() * BACK_OFF));
        &mut self.0.get_or_insert_with(first).0
    }

    pub fn forget(&mut self) {
        self.0 = None;
    }
}
