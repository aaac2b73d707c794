//! Undoes what releases have logged of settings, files and units. `tests/suite/released.rs` does the same for pins.

use std::fs;
use std::sync::Arc;

use serde_json::Value;

use super::model_host::{DROP_INS, ModelHost, SILENT, THP, UNIT};
use crate::change::boot_file::BOOT_FILE;
use crate::change::{UndoTarget, Writer};
use crate::sysfs::setting::Setting;

/// Copies a frozen folder into the host, with the name of the modelled unit. Returns the files as JSON.
fn install(host: &ModelHost, fixture: &str, folder: &str, unit: &str) -> Vec<Value> {
    let files = fs::read_dir(format!("{}/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut files = Vec::from_iter(files.map(|file| file.unwrap().path()));
    files.sort();
    let copy = |path: &std::path::PathBuf| {
        let text = fs::read_to_string(path).unwrap().replace(unit, UNIT);
        host.put(&format!("{folder}/{}", path.file_name().unwrap().display()), &text);
        serde_json::from_str(&text).ok()
    };
    files.iter().filter_map(copy).collect()
}

fn undo_all(host: &Arc<ModelHost>) {
    let report = Writer::on(host.clone(), false).undo(&UndoTarget::All, &SILENT).unwrap();
    assert!(report.is_complete(), "{report:?}");
    assert_eq!(host.files_in("etc").len(), 0);
    assert_eq!(Vec::from_iter(host.files_in("var").into_keys()), ["var/lib/epyctop/changes/last-id"]);
}

#[test]
fn the_persisted_settings_of_format_2_are_undone() {
    let host = Arc::new(ModelHost::new(""));
    host.put("sys/devices/system/cpu/online", "0-15");
    host.machine().online = crate::testing::cpus("0-15");
    let files = install(&host, "format-2-boot-journal", "var/lib/epyctop", UNIT);
    let path = |value: &Value| match serde_json::from_value::<Setting>(value["setting"].clone()) {
        Ok(setting) => setting.path(value["instance"].as_str().unwrap()),
        Err(_) => BOOT_FILE.to_owned(),
    };
    let values = Vec::from_iter(files.iter().flat_map(|file| file.as_array().unwrap()));
    values.iter().for_each(|value| host.put(&path(value), value["new"].as_str().unwrap()));
    undo_all(&host);
    for value in values.into_iter().filter(|value| path(value) != BOOT_FILE) {
        assert_eq!(host.get(&path(value)), value["old"], "{value}");
    }
}

#[test]
fn the_unit_of_format_2_is_undone() {
    let host = Arc::new(ModelHost::new("CPUAffinity=0-1\nAllowedCPUs=0-3\nAllowedMemoryNodes=0"));
    let before = host.unit_on_disk();
    install(&host, "format-2-unit-journal", "var/lib/epyctop", "bound.service");
    host.set_property("AllowedCPUs=8-11");
    host.set_property("AllowedMemoryNodes=2");
    let drop_in = "# Written by epyctop pin --persist. epyctop undo takes it back.\n[Service]\n\
                   AllowedCPUs=\nAllowedCPUs=8-11\nAllowedMemoryNodes=\nAllowedMemoryNodes=2\nCPUAffinity=\n";
    host.put(&format!("{}/zz-epyctop.conf", DROP_INS[0]), drop_in);
    host.reload();
    undo_all(&host);
    assert_eq!(host.machine().unit, before);
}

/// It is of an earlier boot, so its masks and pages have lapsed.
#[test]
fn the_lasting_changes_of_format_3_are_undone() {
    let host = Arc::new(ModelHost::new("CPUAffinity=0-1\nCPUQuota=80%"));
    let before = host.unit_on_disk();
    let files = install(&host, "format-3-log", "var/lib/epyctop/changes", "web.service");
    let (boot_file, drop_in) = (&files[0]["steps"][1]["file"], &files[3]["steps"][0]["unit"]["drop_ins"][0]["file"]);
    for file in [boot_file, drop_in] {
        host.put(file["path"].as_str().unwrap(), file["new"].as_str().unwrap());
    }
    host.put(THP, "never");
    host.set_property("CPUQuota=300%");
    host.set_property("AllowedCPUs=4-7");
    host.reload();
    undo_all(&host);
    assert_eq!((host.get(THP), &host.machine().unit), ("always".to_owned(), &before));
}
