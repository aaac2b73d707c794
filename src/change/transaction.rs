//! The steps of one command, which are applied and undone together.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change_id::ChangeId;
use super::host::Host;
use super::results::LoggedChange;
use super::step::Step;
use super::step::kind::{Phase, Subjects};
use super::step::masks::MasksStep;

/// Formats 1 and 2 were the journals of `old_journals.rs`.
pub const FORMAT: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transaction {
    pub format: u32,
    pub id: ChangeId,
    pub boot: String,
    /// Another pid namespace may share the log, and its pids mean other processes.
    pub pid_namespace: u64,
    /// Only for people to read. The id gives the order.
    pub time: Timestamp,
    /// The command that made it, such as `check --fix`.
    pub label: String,
    pub state: TransactionState,
    /// A trial still switches its steps, or was killed. It stays in the log also without steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransactionState {
    /// It was killed, unless it still holds the lock.
    Applying,
    Applied,
    /// An undo was killed, or has left what it could not restore.
    Undoing,
}

impl Transaction {
    pub fn subjects(&self, host: &dyn Host) -> Subjects {
        self.steps.iter().flat_map(|step| step.subjects(host)).collect()
    }

    /// None if it has lapsed: its processes have ended, or the machine was rebooted.
    pub fn describe(&self, host: &dyn Host) -> Option<LoggedChange> {
        let mut entry = LoggedChange { id: self.id, time: self.time, label: self.label.clone(), ..Default::default() };
        self.steps.iter().for_each(|step| step.describe(host, &mut entry));
        if self.is_open && self.steps.is_empty() {
            entry.clauses.push("has nothing applied at present".to_owned());
        }
        (!entry.summary().is_empty()).then_some(entry)
    }

    pub fn pins(&self) -> impl Iterator<Item = &MasksStep> {
        self.steps.iter().filter_map(|step| if let Step::Masks(pin) = step { Some(pin) } else { None })
    }

    /// Its pin, if it has changed nothing else that an undo restores.
    pub fn only_pin(&self) -> Option<&MasksStep> {
        let restorable = self.steps.iter().filter(|step| step.phase() != Phase::Pages).count();
        if restorable == 1 && !self.is_open && self.state == TransactionState::Applied {
            self.pins().next()
        } else {
            None
        }
    }
}
