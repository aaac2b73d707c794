//! Saved snapshots and results of `bench`, and the short texts of other commands: settings, a program's output and cgroups.

use epyctop::internals::change::tune::Assignment;
use epyctop::internals::compare::saved_bench::Bench;
use epyctop::internals::compare::{Diff, MetricValues, PrintedMetric, SavedSnapshot};
use epyctop::internals::report;
use epyctop::internals::sample::CgroupOwner;

const BENCH: &str = r#"{"host":{"name":"a","boot_options":["nosmt"]},"kernel":"avx2","complete":true,"busy_host":false,
"bandwidth":[{"scope":"ccx","number":1,"read_bytes_per_s":5e10,"copy_bytes_per_s":4e10,"triad_bytes_per_s":3e10,
"mean_bytes_per_s":{"read":4.5e10}}],"latency":[{"cpu_node":0,"memory_node":1,"ns":120}],
"core_to_core":[{"within":"ccx","ns":25}],"findings":[{"id":"slow-ccx","level":"warn","message":"It is slow."}]}"#;

pub fn bench_seeds() -> Vec<Vec<u8>> {
    vec![BENCH.into()]
}

pub fn bench(input: &[u8]) -> bool {
    let Ok(result) = serde_json::from_slice::<Bench>(input) else { return false };
    assert!(Diff::of_benchmarks(&result, &result).changes.iter().all(|change| !change.is_significant()));
    let diff = Diff::of_benchmarks(&serde_json::from_str(BENCH).unwrap(), &result);
    let text = report::diff_text(&diff, &Default::default(), false);
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'), "{text}");
    true
}

const SNAPSHOT: &str = r#"{"host":{"name":"a","bios":"2.1"},"topology":{"numa_mode":"NPS4","threads_per_core":2},
"cpus":[{"cpu":0,"online":true}],"nodes":[{"total_bytes":4096}],"dimms":[{"socket":0,"bytes":4096,"mts":4800}],
"devices":[{"address":"0000:41:00.0","names":["eth0"],"kind":"nic","link_gts":16.0,"link_width":8}],
"findings":[{"id":"ksm","level":"note","message":"It merges."}],"not_judged":[{"id":"governor"}]}"#;

pub fn snapshot_seeds() -> Vec<Vec<u8>> {
    vec![SNAPSHOT.into()]
}

pub fn snapshot(input: &[u8]) -> bool {
    let Ok(host) = serde_json::from_slice::<SavedSnapshot>(input) else { return false };
    assert_eq!(Diff::of_hosts(&host, &host).settings.changed, []);
    let diff = Diff::of_hosts(&serde_json::from_str(SNAPSHOT).unwrap(), &host);
    let text = report::diff_text(&diff, &Default::default(), false);
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'), "{text}");
    true
}

pub fn text_seeds() -> Vec<Vec<u8>> {
    let pod =
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0a1b2c3d_1111_2222_3333_444455556666.slice";
    ["Governor = performance, hugepages_2m=8", "tps = 1,234.5", pod, r"/machine.slice/machine-qemu\x2d3\x2dweb.scope"]
        .map(Vec::from)
        .into()
}

pub fn texts(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let printed = PrintedMetric::find(&regex_lite::Regex::new("= (.*)").unwrap(), &text);
    let figure = printed.and_then(|printed| MetricValues::of(&[printed], None)).ok().map(|read| read.values[0]);
    assert!(figure.is_none_or(f64::is_finite));
    let is_owned = CgroupOwner::of(&text).is_some();
    Assignment::parse_all(&[text.into()]).is_ok() || figure.is_some() || is_owned
}
