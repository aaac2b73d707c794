//! The peaks of demand in a span of a recording.

use std::sync::Arc;

use crate::model::{Figures, PeakDemands};
use crate::record::Recording;
use crate::sample::Sample;

/// Goes back from the last of `sequences`. The peaks that a sample holds let it skip the samples that they cover.
pub fn peaks_of(recording: &mut Recording, mut sequences: &[u32], mut progress: impl FnMut(usize)) -> PeakDemands {
    let mut peaks = PeakDemands::default();
    let total = sequences.len();
    let ms_of = |recording: &Recording, sequence| recording.header(sequence).map(|header| header.monotonic_ms);
    let start_ms = sequences.iter().find_map(|&sequence| ms_of(recording, sequence)).unwrap_or(0);
    let mut later: Option<Arc<Sample>> = None;
    while let Some(&sequence) = sequences.split_off_last() {
        progress(total - sequences.len());
        let Some(sample) = recording.read(sequence) else { continue };
        if let Some(later) = later.take() {
            peaks.add(&Figures::between(Some(&sample), &later));
        }
        let stored = sample.system.peaks.iter().flat_map(|spans| spans.iter());
        match stored.into_iter().find(|span| span.since_ns / 1_000_000 >= start_ms) {
            Some(span) => {
                peaks.add_stored(span, sample.at_ns);
                let since = recording.at_ms(span.since_ns / 1_000_000).map_or(0, |header| header.sequence);
                sequences = &sequences[..sequences.partition_point(|&sequence| sequence <= since)];
            }
            None => later = Some(sample),
        }
    }
    peaks
}
