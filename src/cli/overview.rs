//! The commands by job, for `--help`, and the commands that people mean by other words.

/// Each job, with its examples and what they do.
#[rustfmt::skip]
const JOBS: [(&str, &[(&str, &str)]); 7] = [
    ("See the machine", &[
        ("", "The live view; ? explains its screen and keys"),
        ("--snapshot", "The same as text, for a ticket"),
        ("stat -n 1", "turbostat's table, from turbostat's flags"),
        ("record host.etop", "Record samples; --replay host.etop plays them"),
        ("--at 03:00", "Any view of the past, once record --keep 30d keeps a history"),
        ("serve", "Metrics for Prometheus"),
    ]),
    ("Find the limit", &[
        ("why unit:db", "Say where a slow workload's time goes, and to whom"),
        ("check", "Find what is badly placed or set; --fix cures it"),
        ("check --since 12h", "What happened: findings, workloads, changes and reboots"),
        ("bench", "Measure memory bandwidth and latency"),
    ]),
    ("Change one thing", &[
        ("pin unit:db node:1", "Move a running workload, and with --migrate its pages"),
        ("balance", "Propose L3s of their own for all busy workloads"),
        ("run ccd:3 -- ./server", "Start a command on chosen CPUs"),
        ("tune thp=never", "List or change settings, such as the governor"),
        ("undo", "Take back the last change"),
    ]),
    ("Prove that it helped", &[
        ("diff old.etop new.etop", "Say what changed beyond the noise, or how hosts differ"),
        ("trial ccd:0 ccd:0-1 -- make", "Find the best placement or setting, also for a service"),
        ("export host.etop", "A recording as CSV, JSON lines or a picture"),
    ]),
    ("Plan", &[
        ("cpus node:1 --no-smt", "Print a CPU list or mask for another tool"),
        ("plan vm --into web.xml", "Place a guest, for libvirt, Proxmox or Xen"),
    ]),
    ("Install", &[
        ("completions bash", "Print a shell's completion script"),
        ("man ./man1", "Write the man pages"),
    ]),
    ("Learn more", &[("help pin", "The flags of one command")]),
];

const SYNONYMS: [(&[&str], &str); 18] = [
    (&["history", "past", "log", "events"], "check --since 12h, or --at 03:00"),
    (&["compare", "cmp", "delta"], "diff BEFORE AFTER"),
    (&["replay", "play", "open", "load"], "--replay FILE"),
    (&["snapshot", "report", "show", "info", "status", "topology", "lstopo"], "--snapshot"),
    (&["sysroot"], "--sysroot DIR"),
    (&["top", "live", "watch", "monitor", "tui"], "without a command"),
    (&["version"], "--version"),
    (&["explain", "blame", "slow", "profile"], "why TARGET"),
    (&["fix"], "check --fix"),
    (&["doctor", "lint", "findings", "audit"], "check"),
    (&["set", "sysctl", "cpupower", "settings"], "tune"),
    (&["move", "migrate", "bind", "taskset", "affinity"], "pin TARGET SELECTOR"),
    (&["place", "rebalance", "numad"], "balance"),
    (&["revert", "rollback", "restore", "unpin"], "undo"),
    (&["csv", "svg", "plot"], "export FILE"),
    (&["turbostat"], "stat"),
    (&["vm", "guest"], "plan vm"),
    (&["exporter", "metrics", "prometheus"], "serve"),
];

/// clap's template for the help of epyctop itself.
pub fn help_template() -> String {
    let job = |(title, examples): (&str, &[(&str, &str)])| {
        let lines = examples.iter().map(|(example, effect)| format!("  epyctop {example:<28} {effect}\n"));
        format!("{title}:\n{}\n", String::from_iter(lines))
    };
    format!("{{about}}\n\nUsage: epyctop [OPTIONS] [COMMAND]\n\n{}{{all-args}}{{after-help}}", JOBS.map(job).concat())
}

/// What to type in place of a word that is no command.
pub fn meant_by(word: &str) -> Option<&'static str> {
    SYNONYMS.iter().find(|(words, _)| words.contains(&&*word.to_lowercase())).map(|&(_, command)| command)
}

#[cfg(test)]
pub fn examples() -> impl Iterator<Item = &'static str> {
    JOBS.iter().flat_map(|(_, examples)| *examples).map(|&(example, _)| example)
}
