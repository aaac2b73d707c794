//! `epyctop serve` on loopback: before a real Prometheus, before promtool, and before clients that misbehave.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use epyctop::internals::findings::CheckReport;
use epyctop::internals::model::{Figures, Totals};
use epyctop::internals::record::Recording;
use epyctop::internals::report::prometheus;
use insta::assert_snapshot;
use serde_json::Value;

use crate::support::child::{Child, DEADLINE, two_cpus, wait_until};
use crate::support::{assert_error, screen, skip, stdout};

/// It is killed when this is dropped.
struct Server {
    process: std::process::Child,
    address: String,
}

impl Server {
    fn epyctop(flags: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_epyctop"));
        let mut process = command.args(["serve", "--listen", "0"]).args(flags).stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address: line.split('/').nth(2).unwrap().to_owned() }
    }

    fn send(&self, request: &[u8]) -> io::Result<String> {
        let (mut stream, mut response) = (TcpStream::connect(&self.address)?, String::new());
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.write_all(request)?;
        stream.read_to_string(&mut response).map(|_| response)
    }

    fn get(&self, target: &str) -> Option<String> {
        let response = self.send(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        response.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 ")).map(|(_, body)| body.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn assert_promtool(arguments: &[&str], input: &str) {
    let Ok(output) = assert_cmd::Command::new("promtool").args(arguments).write_stdin(input).output() else {
        return skip("it needs promtool");
    };
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn prometheus_answers_a_rate_query_with_the_load() {
    let Some((_, cpu)) = two_cpus() else { return };
    let (server, spinner, folder) =
        (Server::epyctop(&["--per", "cpu"]), Child::busy("spinner"), tempfile::tempdir().unwrap());
    stdout(&["pin", &spinner.pid().to_string(), &cpu.to_string()]);
    let job =
        format!("{{job_name: epyctop, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}", server.address);
    fs::write(folder.path().join("prometheus.yml"), format!("scrape_configs: [{job}]")).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &format!("--web.listen-address={address}")];
    let Ok(process) = Command::new("prometheus").current_dir(&folder).args(flags).stderr(Stdio::null()).spawn() else {
        return skip("it needs Prometheus");
    };
    let prometheus = Server { process, address };
    let query = format!("/api/v1/query?query=rate(epyctop_cpu_busy_seconds_total%7Bcpu=%22{cpu}%22%7D%5B5s%5D)");
    wait_until("one busy second in each second", || {
        let answer: Value = prometheus.get(&query).map_or(Value::Null, |body| serde_json::from_str(&body).unwrap());
        let rate = answer["data"]["result"][0]["value"][1].as_str().map(|rate| rate.parse::<f64>().unwrap());
        rate.is_some_and(|rate| (rate - 1.0).abs() < 0.03)
    });
    assert_promtool(&["check", "metrics"], &server.get("/metrics").unwrap());
}

#[test]
fn the_alert_rules_fire_and_stay_silent() {
    assert_promtool(&["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/alerts.test.yml")], "");
}

#[test]
fn every_metric_of_a_modelled_machine_keeps_its_name_and_passes_promtool() {
    let mut recording = Recording::open(fs::File::open(screen::recording("2x9755")).unwrap()).unwrap();
    let samples: Vec<_> = (10..=20).map(|sequence| recording.read(sequence).unwrap()).collect();
    let mut totals = Totals::default();
    samples.array_windows().for_each(|[before, after]| totals.add(before, after));
    let figures = Figures::over(samples).unwrap();
    let page = |per: &str| {
        prometheus::render(
            &figures,
            &totals,
            Some(&CheckReport::of(&figures)),
            prometheus::MetricsOptions { per: per.parse().unwrap(), workloads: false },
        )
    };
    ["machine", "socket", "node", "ccx", "cpu"]
        .into_iter()
        .for_each(|per| assert_promtool(&["check", "metrics"], &page(per)));
    // The database keeps the 16 CPUs of CCX 1 busy for all ten seconds, at 3700 MHz.
    let (page, place) = (page("ccx"), r#"{socket="0",ccd="1",ccx="1",node="0"}"#);
    assert!(
        page.contains(&format!("busy_seconds_total{place} 160\n"))
            && page.contains(&format!("cycles_total{place} 592000000000\n"))
    );
    let manual = include_str!("../../docs/reference/prometheus.md");
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE epyctop_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}")), "docs/reference/prometheus.md lacks {name}");
    }
    let firsts =
        page.split("# HELP ").skip(1).map(|family| family.lines().take(3).collect::<Vec<_>>().join("\n") + "\n");
    assert_snapshot!("metrics_first_of_each", firsts.collect::<String>().replace(env!("CARGO_PKG_VERSION"), "VERSION"));
}

#[test]
fn only_reading_metrics_is_served() {
    let server = Server::epyctop(&["--no-findings"]);
    assert!(server.address.starts_with("127.0.0.1:"));
    let status = |request: &[u8]| server.send(request).unwrap()[9..12].to_owned();
    let oversized = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(20_000));
    let requests: [&[u8]; 5] = [
        b"POST /metrics HTTP/1.1\r\n\r\n",
        b"GET /other HTTP/1.1\r\n\r\n",
        b"GET /metrics?per=rack HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x02\x00",
        oversized.as_bytes(),
    ];
    assert_eq!(requests.map(status), ["405", "404", "400", "400", "431"]);
    assert!(server.send(b"HEAD /metrics HTTP/1.1\r\n\r\n").unwrap().ends_with("\r\n\r\n"));
    let (usual, fine) = (server.get("/metrics").unwrap(), server.get("/metrics?per=CPU").unwrap());
    assert!(!usual.contains("cpu=\"") && !usual.contains("epyctop_findings") && fine.contains("cpu=\""));
    assert_error(&["serve", "--listen", &server.address], "--listen chooses another");
}

#[test]
fn idle_connections_neither_keep_a_scrape_out_nor_stay() {
    let server = Server::epyctop(&[]);
    let mut idlers: Vec<TcpStream> = (0..60).map(|_| TcpStream::connect(&server.address).unwrap()).collect();
    assert!(server.get("/metrics").unwrap().contains("epyctop_cpu_busy_seconds_total"));
    let (mut last, mut answer) = (idlers.pop().unwrap(), String::new());
    last.write_all(b"GET /met").and_then(|()| last.read_to_string(&mut answer)).unwrap();
    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
}
