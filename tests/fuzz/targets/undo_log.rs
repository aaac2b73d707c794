//! A file of the undo log. It is only listed, by a writer that may change nothing.

use std::fs;
use std::sync::atomic::AtomicBool;

use epyctop::internals::change::{ChangeControl, ChangeWatcher, UndoTarget, Writer};

pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        &include_bytes!("../../../fixtures/format-3-log/c1.json")[..],
        include_bytes!("../../../fixtures/format-3-log/c4.json"),
    ];
    files.map(Vec::from).into()
}

pub fn run(input: &[u8]) -> bool {
    let (root, uid) = (tempfile::tempdir().unwrap(), rustix::process::geteuid().as_raw());
    let log = if uid == 0 { "var/lib/epyctop/changes".to_owned() } else { format!("tmp/epyctop-{uid}") };
    for (folder, name, content) in [(&*log, "c1.json", input), ("proc/sys/kernel/random", "boot_id", b"this boot")] {
        fs::create_dir_all(root.path().join(folder)).unwrap();
        fs::write(root.path().join(folder).join(name), content).unwrap();
    }
    let writer = Writer::at(root.path().to_owned(), true);
    ChangeWatcher::start(&writer);
    let control = ChangeControl { cancel: &AtomicBool::new(false), progress: &|_| {} };
    let (changes, report) = writer.logged_changes(&UndoTarget::All, &control).unwrap();
    assert!(changes.iter().all(|change| !change.summary().is_empty()));
    assert_eq!(fs::read(root.path().join(log).join("c1.json")).unwrap(), input);
    report.errors.is_empty()
}
