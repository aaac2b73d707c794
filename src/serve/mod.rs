//! The `/metrics` listener. It is read-only, and uses a bounded number of threads whatever clients do.

mod http;

use std::collections::VecDeque;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use self::http::HttpResponse;
use crate::feed::{Exporter, Scrape};
use crate::report::prometheus::{self, MetricsOptions};

/// At this limit the oldest connection is closed, so that idle connections cannot block a scrape.
const MAX_CONNECTIONS: usize = 16;
/// The wait after `accept` fails, such as when file descriptors run out.
const RETRY_DELAY: Duration = Duration::from_millis(20);

pub fn serve(listener: &TcpListener, exporter: &Exporter, options: MetricsOptions) -> ! {
    let mut open: VecDeque<Weak<TcpStream>> = VecDeque::new();
    thread::scope(|scope| {
        loop {
            let Ok(stream) = listener.accept().map(|(stream, _)| Arc::new(stream)) else {
                close_oldest(&mut open, 1);
                thread::sleep(RETRY_DELAY);
                continue;
            };
            close_oldest(&mut open, MAX_CONNECTIONS);
            open.push_back(Arc::downgrade(&stream));
            // A client that disconnects, or a thread that fails to start, affects only this connection.
            let handler = move || drop(http::handle_connection(&stream, |target| answer(target, exporter, options)));
            drop(thread::Builder::new().name("scrape".into()).stack_size(256 << 10).spawn_scoped(scope, handler));
        }
    })
}

/// Closes the oldest connections until fewer than `limit` are open.
fn close_oldest(open: &mut VecDeque<Weak<TcpStream>>, limit: usize) {
    loop {
        open.retain(|stream| stream.strong_count() > 0);
        match open.front().and_then(Weak::upgrade) {
            Some(oldest) if open.len() >= limit => drop(oldest.shutdown(Shutdown::Both)),
            _ => return,
        }
        thread::sleep(RETRY_DELAY / 10);
    }
}

fn answer(target: &str, exporter: &Exporter, options: MetricsOptions) -> HttpResponse {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let per = query.split('&').find_map(|pair| pair.strip_prefix("per=")).map_or(Ok(options.per), str::parse);
    match (path.trim_end_matches('/'), per) {
        ("/metrics", Ok(per)) => match exporter.scrape().as_deref() {
            Some(Scrape { figures, totals, check_report, .. }) => {
                let body =
                    prometheus::render(figures, totals, check_report.as_ref(), MetricsOptions { per, ..options });
                HttpResponse { status: "200 OK", content_type: prometheus::CONTENT_TYPE, body }
            }
            None => HttpResponse::text("503 Service Unavailable", "No sample could be taken in time."),
        },
        ("/metrics", Err(problem)) => HttpResponse::text("400 Bad Request", &format!("per: {problem}.")),
        ("", _) => HttpResponse::text("200 OK", "epyctop serves /metrics, and /metrics?per=cpu."),
        _ => HttpResponse::text("404 Not Found", "Not found; use /metrics."),
    }
}
