//! Joins the live view's own samples to the host's history, so that the replay keys go from one into the other.

use std::path::PathBuf;
use std::time::Instant;

use super::player::{DisplayData, Player, Seek, SeekError};
use super::timeline::TimelineKind;
use super::{Findings, RecordedSample};
use crate::record::Recording;

/// Where the host's history is, if it has one.
pub struct HistorySource {
    pub folder: PathBuf,
    pub redact: bool,
}

pub struct Playback {
    /// The live samples, a replay or a sysroot.
    pub main: Player,
    /// The history, while it is on the screen.
    past: Option<Player>,
    history: Option<HistorySource>,
}

impl Playback {
    pub fn new(main: Player, history: Option<HistorySource>) -> Self {
        Self { main, past: None, history }
    }

    /// Starts on a moment of the history.
    pub fn showing(self, past: Player) -> Self {
        Self { past: Some(past), ..self }
    }

    /// The player whose sample is on the screen.
    pub fn shown(&mut self) -> &mut Player {
        self.past.as_mut().unwrap_or(&mut self.main)
    }

    /// Whether the screen shows the present.
    pub fn is_following(&self) -> bool {
        self.past.is_none() && self.main.is_following()
    }

    /// Returns whether the screen follows.
    pub fn receive(&mut self, recorded: RecordedSample) -> bool {
        self.main.receive(recorded) && self.past.is_none()
    }

    pub fn display_data(&mut self) -> DisplayData {
        let findings = self.shown().findings();
        self.display_data_with(findings)
    }

    pub fn display_data_with(&mut self, findings: Findings) -> DisplayData {
        let mut display_data = self.shown().display_data_with(findings);
        if let (Some(_), Some(timeline)) = (&self.past, &mut display_data.timeline) {
            timeline.kind = TimelineKind::History;
        }
        display_data
    }

    pub fn seek(&mut self, seek: Seek, now: Instant) -> Result<(), SeekError> {
        if let Some(past) = &mut self.past {
            let passes_the_end = matches!(seek, Seek::Step(1..) | Seek::Pan(1..) | Seek::Toggle) && past.is_at_end();
            if seek != Seek::End && !passes_the_end {
                return past.seek(seek, now);
            }
            self.past = None;
            return self.main.seek(Seek::Resume, now);
        }
        let Some(mut past) = self.history_for(seek) else { return self.main.seek(seek, now) };
        past.take_over_from(&self.main, seek, now)?;
        self.past = Some(past);
        self.main.seek(Seek::Resume, now)
    }

    /// The history, if there is one and the live view's own samples do not reach that far. It is opened anew each time,
    /// as it grows.
    fn history_for(&self, seek: Seek) -> Option<Player> {
        let HistorySource { folder, redact } = self.history.as_ref()?;
        if self.main.reaches(seek) {
            return None;
        }
        Player::replay(Recording::open_own_history(folder).ok()?, *redact)
    }
}
