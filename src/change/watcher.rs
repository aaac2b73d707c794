//! Notices the transactions that enter and leave the log, for the history. It takes no lock, and writes nothing.

use std::collections::BTreeMap;
use std::fs;

use super::change_id::ChangeId;
use super::log;
use super::transaction::Transaction;
use super::writer::Writer;
use crate::sample::OwnChange;

pub struct ChangeWatcher {
    writer: Writer,
    known: BTreeMap<ChangeId, OwnChange>,
}

impl ChangeWatcher {
    /// What is in the log now is not reported, unless it is undone later.
    pub fn start(writer: &Writer) -> Self {
        let mut watcher = Self { writer: writer.clone(), known: BTreeMap::new() };
        watcher.news();
        watcher
    }

    /// What was undone and made since the last call.
    pub fn news(&mut self) -> Vec<OwnChange> {
        let host = &*self.writer.host;
        let Ok(paths) = log::existing_paths(host) else { return Vec::new() };
        let undone = self.known.extract_if(.., |id, _| !paths.contains_key(id));
        let mut news = Vec::from_iter(undone.map(|(_, it)| OwnChange { time: host.now(), is_undone: true, ..it }));
        for (id, path) in paths {
            if !self.known.contains_key(&id)
                && let Ok(bytes) = fs::read(path)
                && let Ok(transaction) = serde_json::from_slice::<Transaction>(&bytes)
            {
                let change = OwnChange {
                    id: id.to_string().into(),
                    time: transaction.time,
                    label: transaction.label.as_str().into(),
                    summary: transaction.describe(host).map(|entry| entry.summary().into()),
                    is_undone: false,
                };
                self.known.insert(id, change.clone());
                news.push(change);
            }
        }
        news
    }
}
