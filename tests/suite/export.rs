//! `epyctop export`. `tests/lab/test_export.py` reads the CSV with pandas.

use std::sync::Arc;

use serde_json::Value;

use crate::diff::excerpt;
use crate::support::{assert_error, json, stdout};

#[test]
fn the_mean_of_the_rows_is_the_snapshots_figure() {
    let folder = tempfile::tempdir().unwrap();
    let file = excerpt(&folder, "2x9755-bandwidth", 26..=34, |_| {});
    let rows = stdout(&["export", &file, "--per", "Sockets", "--format", "jsonl"]);
    let rows = Vec::from_iter(rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let snapshot = json(&["--replay", &file, "-n", "all"]);
    assert_eq!((rows.len(), &rows[15]["part"], &rows[15]["elapsed_s"]), (16, &"socket:1".into(), &8.0.into()));
    for name in ["busy_pct", "avg_mhz", "watts", "dram_bytes_per_s"] {
        let mean = rows.iter().skip(1).step_by(2).map(|row| row[name].as_f64().unwrap()).sum::<f64>() / 8.0;
        assert!((mean / snapshot["sockets"][1][name].as_f64().unwrap() - 1.0).abs() < 1e-4, "{name}");
    }
    assert_error(&["export", &file, "--per", "rack"], "or workload");
    assert_error(&["export", "Cargo.toml"], "not an epyctop recording");
}

#[test]
fn hostile_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let file = excerpt(&folder, "2x7742-nps4", 0..=6, |sample| {
        sample.system.workloads = None;
        Arc::make_mut(&mut sample.host).name = Some("]]><b a=\"&\u{ffff}".into());
        for process in sample.processes.iter_mut().map(Arc::make_mut) {
            process.name = match &*process.name {
                "mysqld" => "<script>",
                "nginx" => "=1+1",
                _ => "a,\"b\"",
            }
            .into();
        }
    });
    let text = stdout(&["export", &file, "--per", "workload"]);
    let names =
        Vec::from_iter(csv::Reader::from_reader(text.as_bytes()).records().map(|row| row.unwrap()[3].to_owned()));
    assert!(["'=1+1", "<script>", "a,\"b\""].iter().all(|name| names.contains(&name.to_string())), "{names:?}");
    assert!(!stdout(&["export", &file, "--per", "workload", "--redact"]).contains("script"));

    let svg = stdout(&["export", &file, "--format", "svg"]);
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(
        document.descendants().any(|node| node.is_text() && node.text().unwrap().contains("remote-memory (<script>)"))
    );
    assert!(!document.descendants().any(|node| node.has_tag_name("script") || node.has_tag_name("b")));
}
