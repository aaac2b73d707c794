//! The prompt in the footer, for typing a selector, a name or a time.

use std::sync::Arc;

use anyhow::bail;
use crossterm::event::KeyCode;

use super::app::{App, Effect, PlayMode};
use super::keys::{Action, Key, KeyScope};
use super::tab::Tab;
use super::views::workloads;
use crate::feed::Seek;
use crate::sysfs::SysFs;
use crate::topology::selector::{self, SelectorError};

/// In bytes. Long enough for a list of every second CPU out of 8,192.
const MAX_PROMPT: usize = 32 << 10;

impl App {
    /// Adds pasted text to the prompt. With no prompt open it is discarded, never treated as key presses.
    pub(super) fn paste(&mut self, text: &str) {
        for character in text.trim().chars().take(MAX_PROMPT) {
            self.type_key(Key::Plain(KeyCode::Char(if character.is_whitespace() { ' ' } else { character })));
        }
    }

    pub(super) fn type_key(&mut self, key: Key) -> Option<Effect> {
        let (purpose, mut text) = self.prompt.take()?;
        let is_filter = purpose == Action::Find
            && matches!(self.views.active().scope(), KeyScope::Workloads | KeyScope::Threads | KeyScope::Why);
        match key {
            Key::Plain(KeyCode::Char(character)) if text.len() < MAX_PROMPT && !character.is_control() => {
                text.push(character)
            }
            Key::Plain(KeyCode::Backspace) => drop(text.pop()),
            Key::Plain(KeyCode::Esc) | Key::Ctrl('u') => text.clear(),
            _ => {}
        }
        if is_filter {
            self.with_active(|view, context| view.filter(&text, context));
        }
        let result = match (key, purpose) {
            (Key::Plain(KeyCode::Esc), _) => return None,
            (Key::Plain(KeyCode::Enter), _) if is_filter || text.trim().is_empty() => return None,
            (Key::Plain(KeyCode::Enter), Action::GoToTime) => {
                text.parse().map(|when| self.seek(Seek::To(when))).map_err(anyhow::Error::msg)
            }
            (Key::Plain(KeyCode::Enter), _) => self.find(&text).map(|()| None),
            _ => {
                self.prompt = Some((purpose, text));
                return None;
            }
        };
        result.unwrap_or_else(|problem| {
            self.warn(problem.to_string());
            self.prompt = Some((purpose, text));
            None
        })
    }

    /// Resolves `text` as a selector or, outside the picker, as a process.
    fn find(&mut self, text: &str) -> anyhow::Result<()> {
        let figures = &self.display_data.figures;
        let topology = figures.topology();
        let files = (self.mode() == PlayMode::Live).then(SysFs::live);
        let selected = selector::select(text, topology, files.as_ref(), &figures.sample.system.device_cpus());
        if let Some(picker) = &mut self.views.picker {
            picker.target.choose(selected?);
            return Ok(());
        }
        let (cpus, found) = match (selected, workloads::best_match(figures, text)) {
            (Ok(cpus), _) => (cpus, None),
            (Err(_), Some(found)) => (found.runs_on(), Some(Arc::clone(&found.process))),
            (Err(SelectorError::Unknown(_)), None) => {
                bail!("No process or selector matches '{}'; try ccd:3, pid:4121 or a name", text.trim());
            }
            (Err(error), None) => return Err(error.into()),
        };
        match self.views.tab {
            Tab::Map => self.views.map.find(&cpus),
            _ => self.views.tree.find(&cpus, text, topology),
        }
        self.found = found.as_ref().map(|process| process.id);
        if let Some(process) = found {
            self.views.workloads.choose(process.id);
            self.inform(format!("{} {} runs on CPU {cpus}", process.name, process.id.pid));
        }
        Ok(())
    }
}
