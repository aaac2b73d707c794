//! `epyctop bench` on this machine with small arrays, and its report for made-up results. No speed is asserted.

use std::sync::Arc;

use epyctop::internals::bench::{
    BandwidthResult, BenchOptions, BenchPlan, BenchResources, BenchResults, CoreResult, CounterCheck, Distance,
    LatencyResult, Rates, Scope, Verdict,
};
use epyctop::internals::model::Figures;
use epyctop::internals::report::bench_text;
use insta::assert_snapshot;

use crate::support::child::{Child, two_cpus};
use crate::support::pty::Pty;
use crate::support::{assert_error, epyctop, json, screen};

#[test]
fn a_run_reports_each_test_on_the_chosen_cpu() {
    let Some((_, cpu)) = two_cpus() else { return };
    let arguments = ["bench", "--size", "1m", "--force", "--redact", "--cpus", &cpu.to_string(), "--format", "json"];
    let output = epyctop(&arguments).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    // Where this machine has counters, other work can make their checks fail.
    let has_fault = ["\"agrees\":false", "\"level\":\"warn\""].iter().any(|fault| report.to_string().contains(fault));
    assert_eq!(output.status.code(), Some(has_fault.into()), "{report}");
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, &output.stdout).unwrap();
    let diff = json(&["diff", saved.path().to_str().unwrap(), saved.path().to_str().unwrap()]);
    assert!(diff["changes"][0]["tested"] == true && diff["not_compared"] == serde_json::json!([]), "{diff}");
    assert_eq!((&report["complete"], &report["latency"][0]["cpu"]), (&true.into(), &cpu.0.into()), "{report}");
    assert_eq!(report["host"]["name"], "host");
    let rows = report["bandwidth"].as_array().unwrap();
    assert_eq!([&rows[0]["scope"], &rows[rows.len() - 1]["scope"]], ["core", "machine"]);
    assert!(rows.iter().all(|row| row["cpus"] == serde_json::json!([cpu.0]) && row["array_bytes"] == 1 << 20));
    let notes = report["notes"].to_string();
    assert!(notes.contains("needs two cores") && notes.contains("those of the cache"), "{notes}");
}

#[test]
fn refusals_name_the_cause() {
    assert_error(&["bench", "--read-only"], "--read-only refuses bench");
    assert_error(&["bench", "--size", "100T", "--force"], "fits");
    assert_error(&["bench", "--size", "64"], "give a size with its unit");
    assert_error(&["bench", "--cpus", "ccd:9999"], "--cpus");
    assert_error(&["bench", "speed"], "bandwidth, latency, cores");
    assert_error(&["bench", "--replay", &screen::recording("2x9755")], "this machine only");
}

#[test]
fn on_a_busy_host_it_asks_and_ctrl_c_prints_what_is_finished() {
    let cpus = std::fs::read_to_string("/proc/stat").unwrap().matches("\ncpu").count();
    let _load = Vec::from_iter((0..2 + cpus / 50).map(|_| Child::busy("load")));
    assert_error(&["bench", "--size", "1M"], "add --force");
    assert_eq!(Pty::start(&["bench", "--size", "1M"]).see("[y/N]").press("\r").see("nothing was run").exit_code(), 2);
    let mut run = Pty::start(&["bench", "Bandwidth", "--size", "1M"]);
    run.see("[y/N]").press("Y\r").see("Bandwidth of CCX").press("\x03");
    assert_eq!(run.see("Other work kept").see("was interrupted").see("One core").exit_code(), 1);
}

/// A machine whose CCX 5 is a fifth slower than the others.
fn made_up_report(machine: &str, is_full: bool) -> String {
    let figures = Figures::between(None, &Arc::clone(&screen::display_data(machine).figures.sample));
    let topology = figures.topology();
    let free_bytes = topology.nodes().iter().map(|node| (node.id, 1 << 40)).collect();
    let resources = BenchResources { cpus: topology.online().clone(), free_bytes, ..BenchResources::default() };
    let plan = BenchPlan::new(topology, &resources, &BenchOptions { is_full, ..BenchOptions::default() }).unwrap();
    let bandwidth = plan.bandwidth.iter().map(|test| {
        let memory_nodes: epyctop::internals::ids::NodeSet = test.teams[0].iter().map(|place| place.1).collect();
        let gigabytes = match test.scope {
            Scope::Node { cpus, memory } if cpus != memory => 180.0,
            scope if scope.label() == "CCX 5" => 48.0,
            _ if test.teams[0].len() == 1 => 60.0,
            _ => 460.0 * memory_nodes.len() as f64,
        };
        let rates = test.teams.iter().zip([0.9, 1.0, 0.95]).map(|(team, factor)| Rates {
            cpus: team.iter().map(|place| place.0).collect(),
            bytes_per_s: [1.05e9, 0.98e9, 1e9].map(|of_kernel| gigabytes * factor * of_kernel),
            ..Rates::default()
        });
        BandwidthResult { scope: test.scope, memory_nodes, array_bytes: test.array_bytes, tried: rates.collect() }
    });
    let latency = plan.latency.iter().map(|test| LatencyResult {
        cpu: test.cpu,
        cpu_node: test.cpu_node,
        memory_node: test.memory_node,
        ns: if test.cpu_node == test.memory_node { 130.0 } else { 240.0 },
    });
    let pair = |&[a, b]: &[_; 2]| CoreResult {
        cpus: [a, b],
        ns: [25.0, 90.0, 130.0, 260.0][Distance::between(a, b, topology) as usize],
    };
    let check =
        |name, counted, expected| CounterCheck { name, source: "perf".into(), counted, expected, tolerance_pct: 3.0 };
    let results = BenchResults {
        kernel: "avx512",
        bandwidth: bandwidth.collect(),
        latency: latency.collect(),
        core_to_core: plan.core_pairs.iter().map(pair).collect(),
        checks: vec![check("bzy_mhz", 4100.0, 4090.0), check("dram_bytes_per_s", 450e9, 900e9)],
        huge_page_pct: Some(100.0),
        ..BenchResults::default()
    };
    let [verdict, without_slow_part] = [&results.bandwidth[..], &[]].map(|bandwidth| Verdict::of(bandwidth, &figures));
    let [failed_check, sound] = [2, 1].map(|checks| BenchResults {
        checks: results.checks[..checks].to_vec(),
        is_complete: true,
        ..results.clone()
    });
    assert!(without_slow_part.passes(&sound) && !without_slow_part.passes(&failed_check) && !verdict.passes(&sound));
    bench_text(&results, &verdict, &figures)
}

#[test]
fn the_report_leads_with_the_verdict() {
    let report = made_up_report("2x9755", false);
    // 24 channels of 6000 MT/s and 8 bytes carry 1152 GB/s.
    assert!(report.contains("Read reaches 966.0 GB/s, which is 84% of the memory's peak of 1152 GB/s"), "{report}");
    assert_snapshot!("report", report);
}

#[test]
fn a_full_run_maps_every_pair_of_ccxs() {
    for (name, machine) in [("map_of_16_ccxs", "9754"), ("map_of_32_ccxs", "2x9755")] {
        let report = made_up_report(machine, true);
        assert_snapshot!(name, &report[report.find("── Core-to-core").unwrap()..report.find("── Counter").unwrap()]);
    }
}
