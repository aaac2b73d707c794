//! Takes samples as they come, redacts them if asked, and makes a frame of each.

use std::io;
use std::sync::Arc;

use crate::model::CpuLoads;
use crate::record::{Encoder, Frame, Header, Marks, RecordingOptions};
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
    first_sequence: u32,
    latest: Option<(Arc<Sample>, Header)>,
}

impl Recorder {
    pub fn new(options: RecordingOptions, redact: bool) -> Self {
        Self {
            encoder: Encoder::new(options),
            redactor: redact.then(Redactor::default),
            keeps_commands: false,
            first_sequence: 0,
            latest: None,
        }
    }

    /// Command lines are left out of the frames unless this asks for them.
    pub fn with_commands(self, keeps_commands: bool) -> Self {
        Self { keeps_commands, ..self }
    }

    /// Numbers its samples from here on.
    pub fn starting_at(self, first_sequence: u32) -> Self {
        Self { first_sequence, ..self }
    }

    /// The next frame is the first of another file, and needs none before it.
    pub fn start_file(&mut self, options: RecordingOptions) {
        self.encoder = Encoder::new(options);
    }

    /// A sample of the same instant as the last is an amendment, and its frame replaces the last one.
    pub fn record(&mut self, sample: Arc<Sample>) -> io::Result<RecordedSample> {
        let sample = Redactor::apply(self.redactor.as_mut(), sample);
        let (sequence, busy_pct, marks) = match &self.latest {
            None => (self.first_sequence, None, Marks::empty()),
            Some((last, header)) if last.at_ns == sample.at_ns => (header.sequence, header.busy_pct, header.marks),
            Some((last, header)) => {
                let busy_pct = CpuLoads::between(last, &sample).mean(sample.topology.online());
                let busy_pct = busy_pct.map(|percent| percent.round() as u8);
                (header.sequence.saturating_add(1), busy_pct, Marks::between(last.run, sample.run))
            }
        };
        let stored = if self.keeps_commands { Arc::clone(&sample) } else { Arc::clone(&sample).without_commands() };
        let frame = self.encoder.encode(sequence, &stored, busy_pct)?.with_marks(marks);
        self.latest = Some((Arc::clone(&sample), frame.header));
        Ok(RecordedSample { sample, frame })
    }
}
