//! The real binary on a pseudo-terminal. The master is read without a thread, so that dropping it is a hang-up.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::{AsRawFd, BorrowedFd};

use portable_pty::{CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::child::{DEADLINE, wait_until};

pub struct Pty {
    master: Option<(Box<dyn MasterPty + Send>, File)>,
    child: Box<dyn portable_pty::Child + Send + Sync>,
    parser: vt100::Parser,
    /// Everything that was sent to the terminal.
    pub received: Vec<u8>,
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Pty {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_after("", arguments)
    }

    /// A shell runs `prelude` and then becomes epyctop.
    #[allow(unsafe_code)]
    pub fn start_after(prelude: &str, arguments: &[&str]) -> Self {
        let pair = native_pty_system().openpty(size(80, 24)).unwrap();
        let mut command = CommandBuilder::new("sh");
        command.args(["-c", &format!("{prelude}\nexec \"$@\""), "sh", env!("CARGO_BIN_EXE_epyctop")]);
        command.args(arguments);
        for (name, value) in [("TERM", "xterm-256color"), ("LC_ALL", "C.UTF-8"), ("NO_COLOR", ""), ("TZ", "UTC")] {
            command.env(name, value);
        }
        command.env("EPYCTOP_STATE_DIR", super::STATE_DIR);
        command.env("EPYCTOP_HISTORY_DIR", super::NO_HISTORY);
        let child = pair.slave.spawn_command(command).unwrap();
        // SAFETY: `pair.master` keeps the descriptor open for as long as it is borrowed.
        let file = File::from(
            unsafe { BorrowedFd::borrow_raw(pair.master.as_raw_fd().unwrap()) }.try_clone_to_owned().unwrap(),
        );
        // SAFETY: the descriptor is open, and the call takes no pointer.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }, 0);
        let parser = vt100::Parser::new(NonZeroU16::new(24).unwrap(), NonZeroU16::new(80).unwrap(), 0);
        Self { master: Some((pair.master, file)), child, parser, received: Vec::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    fn pump(&mut self) {
        let start = self.received.len();
        if let Some((_, file)) = &mut self.master {
            // It ends in an error when there is no more to read for now.
            let _ = file.read_to_end(&mut self.received);
        }
        self.parser.process(&self.received[start..]);
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    pub fn text(&self) -> String {
        self.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn wait(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> &mut Self {
        let start = std::time::Instant::now();
        while !holds(self) {
            assert!(start.elapsed() < DEADLINE, "never saw {what} in:\n{}", self.text());
            std::thread::sleep(std::time::Duration::from_millis(10));
            self.pump();
        }
        self
    }

    #[track_caller]
    pub fn see(&mut self, text: &str) -> &mut Self {
        self.wait(text, |pty| pty.text().contains(text))
    }

    #[track_caller]
    pub fn see_no(&mut self, text: &str) -> &mut Self {
        self.wait(&format!("the end of {text}"), |pty| !pty.text().contains(text))
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.as_mut().unwrap().1.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.parser.screen_mut().set_size(NonZeroU16::new(rows).unwrap(), NonZeroU16::new(cols).unwrap());
        self.master.as_ref().unwrap().0.resize(size(cols, rows)).unwrap();
        self
    }

    pub fn hang_up(&mut self) -> &mut Self {
        self.master = None;
        self
    }

    pub fn signal(&mut self, name: &str) -> &mut Self {
        let kill = std::process::Command::new("sh").args(["-c", &format!("kill -{name} {}", self.pid())]).status();
        assert!(kill.unwrap().success());
        self
    }

    pub fn exit_code(&mut self) -> u32 {
        wait_until("the exit", || {
            self.pump();
            self.child.try_wait().unwrap().is_some()
        });
        self.pump();
        self.child.wait().unwrap().exit_code()
    }

    /// Whether the terminal is as a shell expects it.
    pub fn is_restored(&self) -> bool {
        let modes = self.master.as_ref().unwrap().0.get_termios().unwrap().local_flags.bits();
        let screen = self.screen();
        let has_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
        modes & libc::ICANON != 0
            && modes & libc::ECHO != 0
            && !screen.alternate_screen()
            && !screen.hide_cursor()
            && !has_mouse
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal("KILL").child.wait().unwrap();
        }
    }
}
