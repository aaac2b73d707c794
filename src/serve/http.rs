//! A minimal HTTP server for scrapes: one request per connection, with size and time limits.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

/// The size limit for the request line and headers. Prometheus sends about 400 bytes.
const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// The time limit for the whole request, however slowly it arrives.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const LINGER_TIMEOUT: Duration = Duration::from_millis(500);

pub struct HttpResponse {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl HttpResponse {
    pub fn text(status: &'static str, message: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{message}\n") }
    }
}

/// A stream with an absolute deadline. A socket timeout is not enough, because every byte restarts it.
struct DeadlineStream<'a>(&'a TcpStream, Instant);

impl DeadlineStream<'_> {
    fn remaining(&self) -> io::Result<Option<Duration>> {
        let remaining = self.1.checked_duration_since(Instant::now()).filter(|remaining| !remaining.is_zero());
        remaining.map(Some).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

impl Read for DeadlineStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(self.remaining()?).and_then(|()| self.0.read(buffer))
    }
}

impl Write for DeadlineStream<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(self.remaining()?).and_then(|()| self.0.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Serves one request. `answer` builds the response from the target of a GET or HEAD request.
pub fn handle_connection(stream: &TcpStream, answer: impl FnOnce(&str) -> HttpResponse) -> io::Result<()> {
    let (HttpResponse { status, content_type, body }, has_body) =
        match read_request(DeadlineStream(stream, Instant::now() + REQUEST_TIMEOUT)) {
            Ok([method, target]) if matches!(&*method, "GET" | "HEAD") => (answer(&target), method == "GET"),
            Ok(_) => (HttpResponse::text("405 Method Not Allowed", "This server is read-only; use GET."), true),
            Err(error) => (error, true),
        };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    DeadlineStream(stream, Instant::now() + RESPONSE_TIMEOUT)
        .write_all((head + if has_body { &body } else { "" }).as_bytes())?;
    // Closing with unread input would reset the connection, and the client could lose the response.
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut DeadlineStream(stream, Instant::now() + LINGER_TIMEOUT).take(1 << 20), &mut io::sink()).map(drop)
}

/// Reads a request and returns its method and target, or the error response to send.
fn read_request(mut input: impl Read) -> Result<[String; 2], HttpResponse> {
    let refuse = |status, message| Err(HttpResponse::text(status, message));
    let mut head = [0; MAX_HEAD_BYTES];
    let mut length = 0;
    while length < MAX_HEAD_BYTES {
        length += match input.read(&mut head[length..]) {
            Ok(0) => return refuse("400 Bad Request", "The request is incomplete."),
            Ok(more) => more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(_) => return refuse("408 Request Timeout", "A request must arrive within 5 seconds."),
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head[..length]) {
            Ok(httparse::Status::Partial) => {}
            Ok(_) => return Ok([request.method, request.path].map(|word| word.unwrap_or_default().to_owned())),
            Err(httparse::Error::TooManyHeaders) => break,
            Err(_) => return refuse("400 Bad Request", "The request is not HTTP/1; this port does not use TLS."),
        }
    }
    refuse("431 Request Header Fields Too Large", "A request is limited to 8 KiB and 64 headers.")
}
