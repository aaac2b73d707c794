//! `epyctop serve`

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};

use super::flags::CounterSourceArgs;
use super::output::print_message;
use super::{machine, values};
use crate::collect::{CounterChoice, DataKind, Request, UNCORE_KINDS};
use crate::feed::Exporter;
use crate::report::prometheus::MetricsOptions;
use crate::topology::Grouping;

/// Serve /metrics for Prometheus
#[derive(Debug, clap::Args)]
pub struct Serve {
    /// The address and port; :9755 is every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9755", value_parser = address)]
    listen: SocketAddr,

    /// A series for each socket, node, ccd, ccx, core or cpu; /metrics?per=cpu asks for another
    #[arg(long, value_name = "LEVEL", default_value = "ccx")]
    per: Grouping,

    /// Maximum seconds between samples; each scrape also takes a sample
    #[arg(short, long, value_name = "SEC", default_value = "30", value_parser = values::interval, allow_negative_numbers = true)]
    interval: Duration,

    /// Omit the findings, so that no process's pages are scanned
    #[arg(long)]
    no_findings: bool,
    /// Add series for the 100 units, containers, pods and jobs with the most CPU time
    #[arg(long)]
    workloads: bool,
    /// Add each workload's command line, which may hold secrets
    #[arg(long, requires = "workloads")]
    commands: bool,

    #[command(flatten)]
    counter_args: CounterSourceArgs,
}

/// A port alone is on loopback. No name is looked up.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase();
    let on = |host: Ipv4Addr, port: &str| port.parse().ok().map(|port: u16| SocketAddr::from((host, port)));
    let address = match text.split_once(':') {
        None => on(Ipv4Addr::LOCALHOST, &text),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some(_) => text.parse().ok(),
    };
    address.ok_or("give an address and a port, such as 127.0.0.1:9755, [::1]:9755 or :9755")
}

pub fn run(args: &Serve) -> Result<()> {
    let listener = TcpListener::bind(args.listen)
        .with_context(|| format!("cannot listen on {}; --listen chooses another address", args.listen))?;
    let mut collector = machine::open_collector(&args.counter_args, CounterChoice::Basic)?;
    collector.request = Request::default()
        .with(UNCORE_KINDS)
        .with(args.workloads.then_some(DataKind::Workloads))
        .with_commands(args.commands);
    if args.no_findings && !args.workloads {
        collector.request.kinds.remove(&DataKind::Processes);
    }
    let exporter = Exporter::start(collector, args.interval, !args.no_findings)?;
    print_message(&format!("serving http://{}/metrics", listener.local_addr()?));
    crate::serve::serve(&listener, &exporter, MetricsOptions { per: args.per, workloads: args.workloads })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_that_says_so_leaves_loopback() {
        let parsed = ["80", "LocalHost:80", "[::1]:80", ":80", "db:80"]
            .map(|text| super::address(text).map(|own| own.to_string()).ok());
        assert_eq!(
            parsed.each_ref().map(Option::as_deref),
            [Some("127.0.0.1:80"), Some("127.0.0.1:80"), Some("[::1]:80"), Some("0.0.0.0:80"), None]
        );
    }
}
