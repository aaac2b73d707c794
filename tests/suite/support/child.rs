//! Processes for epyctop to watch and pin, and the kernel's own account of their masks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use epyctop::internals::ids::{CpuId, CpuSet};

/// Generous, as it only bounds a test that fails.
pub const DEADLINE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A shell that is killed when this is dropped.
pub struct Child(std::process::Child);

impl Child {
    pub fn busy(name: &str) -> Self {
        Self::named(name.as_bytes(), "while :; do :; done")
    }

    pub fn asleep(name: &[u8]) -> Self {
        Self::named(name, "read line")
    }

    /// It has one child from the start, and gets another with each call of [`Self::fork`].
    pub fn parent() -> Self {
        let parent = Self::named(b"parent", "while sleep 600 & read line; do :; done");
        wait_until("its child", || parent.children().len() == 1);
        parent
    }

    pub fn fork(&mut self) {
        let before = self.children().len();
        writeln!(self.0.stdin.as_mut().unwrap()).unwrap();
        wait_until("another child", || self.children().len() > before);
    }

    pub fn children(&self) -> Vec<u32> {
        let stats = procfs::process::all_processes().unwrap().flatten().filter_map(|process| process.stat().ok());
        stats.filter(|stat| stat.ppid.unsigned_abs() == self.pid()).map(|stat| stat.pid.unsigned_abs()).collect()
    }

    fn named(name: &[u8], script: &str) -> Self {
        let script = format!("printf %s \"$1\" >/proc/self/comm; {script}");
        let mut command = Command::new("sh");
        let child = Self(
            command.args(["-c", &script, "sh"]).arg(OsStr::from_bytes(name)).stdin(Stdio::piped()).spawn().unwrap(),
        );
        wait_until("its name", || fs::read(format!("/proc/{}/comm", child.pid())).unwrap().starts_with(name));
        child
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        for child in self.children() {
            Command::new("sh").args(["-c", &format!("kill {child}")]).status().unwrap();
        }
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Each thread's `Cpus_allowed_list`.
pub fn masks(pid: u32) -> BTreeMap<u32, String> {
    let mask = |task: fs::DirEntry| {
        let status = String::from_utf8_lossy(&fs::read(task.path().join("status")).ok()?).into_owned();
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.trim().to_owned();
        Some((task.file_name().to_str()?.parse().ok()?, list))
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(mask).collect()
}

/// The first and the last CPU that the tests may use, or a note that there are not two.
pub fn two_cpus() -> Option<(CpuId, CpuId)> {
    let online: CpuSet = fs::read_to_string("/sys/devices/system/cpu/online").unwrap().parse().unwrap();
    let usable = &masks(std::process::id())[&std::process::id()].parse::<CpuSet>().unwrap() & &online;
    if usable.len() < 2 {
        super::skip("it needs two CPUs");
        return None;
    }
    usable.first().zip(usable.iter().last())
}
