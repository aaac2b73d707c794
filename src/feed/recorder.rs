//! Takes samples as they come, redacts them if asked, and makes a frame of each.

use std::io;
use std::sync::Arc;

use crate::model::CpuLoads;
use crate::record::{Encoder, Frame, RecordingOptions};
use crate::sample::{Redactor, Sample};

/// A sample and its frame.
pub struct RecordedSample {
    pub sample: Arc<Sample>,
    pub frame: Frame,
}

pub struct Recorder {
    encoder: Encoder,
    redactor: Option<Redactor>,
    keeps_commands: bool,
    /// The latest sample, its number, and the machine's Busy% up to it.
    latest: Option<(Arc<Sample>, u32, Option<u8>)>,
}

impl Recorder {
    pub fn new(options: RecordingOptions, redact: bool) -> Self {
        Self {
            encoder: Encoder::new(options),
            redactor: redact.then(Redactor::default),
            keeps_commands: false,
            latest: None,
        }
    }

    /// Command lines are left out of the frames unless this asks for them.
    pub fn with_commands(self, keeps_commands: bool) -> Self {
        Self { keeps_commands, ..self }
    }

    /// A sample of the same instant as the last is an amendment, and its frame replaces the last one.
    pub fn record(&mut self, sample: Arc<Sample>) -> io::Result<RecordedSample> {
        let sample = Redactor::apply(self.redactor.as_mut(), sample);
        let (sequence, busy_pct) = match &self.latest {
            None => (0, None),
            Some((last, sequence, busy_pct)) if last.at_ns == sample.at_ns => (*sequence, *busy_pct),
            Some((last, sequence, _)) => {
                let busy_pct = CpuLoads::between(last, &sample).mean(sample.topology.online());
                (sequence.saturating_add(1), busy_pct.map(|percent| percent.round() as u8))
            }
        };
        let stored = if self.keeps_commands { Arc::clone(&sample) } else { Arc::clone(&sample).without_commands() };
        let frame = self.encoder.encode(sequence, &stored, busy_pct)?;
        self.latest = Some((Arc::clone(&sample), sequence, busy_pct));
        Ok(RecordedSample { sample, frame })
    }
}
