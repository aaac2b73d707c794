//! The README and `docs/`: their examples run, and their links lead somewhere. The lab runs those for a live EPYC.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use crate::support::{STATE_DIR, fixture, stdout};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let docs = ["docs", "docs/reference", "docs/dev"].map(|folder| fs::read_dir(format!("{ROOT}/{folder}")).unwrap());
    let docs = docs.into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = ["README.md", "fixtures/README.md"].map(|name| Path::new(ROOT).join(name)).into_iter().chain(docs);
    paths.filter(|path| path.is_file()).map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// In a folder that has the fixtures. Returns the last status, and both streams as one.
fn run(script: &str) -> (i32, String) {
    let (folder, binary) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_epyctop")));
    std::os::unix::fs::symlink(fixture(""), folder.path().join("fixtures")).unwrap();
    let path = format!("{}:{}", binary.parent().unwrap().display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1\n{script}\nexit")]).current_dir(&folder);
    let output =
        shell.envs([("PATH", &*path), ("LC_ALL", "C.UTF-8"), ("EPYCTOP_STATE_DIR", STATE_DIR)]).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// `…` stands for any lines.
fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        (["…", rest @ ..], _) => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        ([line, shown @ ..], [same, printed @ ..]) => line == same && matches(shown, printed),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

#[test]
fn every_transcript_is_what_its_commands_print() {
    let pages = pages();
    let transcripts: Vec<&str> = pages.iter().flat_map(|(_, page)| blocks(page, "console")).collect();
    assert!(!transcripts.is_empty());
    for transcript in transcripts {
        let (commands, shown): (Vec<&str>, Vec<&str>) = transcript.lines().partition(|line| line.starts_with("$ "));
        let (_, printed) = run(&Vec::from_iter(commands.iter().map(|command| &command[2..])).join("\n"));
        assert!(matches(&shown, &Vec::from_iter(printed.lines())), "{transcript}\nbut it prints\n{printed}");
    }
}

#[test]
fn the_readmes_commands_work_on_this_machine() {
    let readme = fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let commands = blocks(&readme, "sh").into_iter().flat_map(str::lines).filter(|line| !line.starts_with("cargo "));
    thread::scope(|scope| {
        for command in commands {
            scope.spawn(move || {
                let (status, printed) = run(command);
                assert!(status == 0 || (status == 1 && command.starts_with("epyctop check")), "{command}: {printed}");
            });
        }
    });
}

#[test]
fn every_link_has_its_file_and_its_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .to_lowercase()
            .replace(|character: char| !character.is_alphanumeric() && !" -".contains(character), "");
        kept.trim().replace(' ', "-")
    };
    for (path, page) in pages() {
        for link in page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = fs::read_to_string(if file.is_empty() { path.clone() } else { path.with_file_name(file) });
            let has_heading =
                |target: String| target.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(target.is_ok_and(|target| heading.is_empty() || has_heading(target)), "{}: {link}", path.display());
        }
    }
}

/// What the last word of a line can be.
fn completions(line: &str) -> Vec<String> {
    let offered = stdout(&Vec::from_iter(["completions", "ZSH", "--"].into_iter().chain(line.split(' '))));
    offered.lines().map(|line| line.split('\t').next().unwrap().to_owned()).collect()
}

#[test]
fn completions_offer_the_workloads_selectors_and_settings_of_this_host() {
    for command in ["pin", "why", "balance", "check", "undo", "trial --target"] {
        let targets = completions(&format!("epyctop {command} "));
        let target = targets.iter().find(|word| word.contains(':')).expect(command);
        assert!(
            ["unit", "name", "cgroup", "container", "pod", "guest"].contains(&target.split(':').next().unwrap()),
            "{target}"
        );
    }
    for command in ["pin 1", "run", "cpus", "tune --cpus", "plan vm --on", "trial current"] {
        assert_eq!(completions(&format!("epyctop {command} socket:0")), ["socket:0"], "{command}");
    }
    if fs::exists("/sys/kernel/mm/transparent_hugepage/enabled").unwrap() {
        assert_eq!(completions("epyctop tune thp=n"), ["thp=never"]);
    }
    assert_eq!(completions("epyctop check --only remote-m"), ["remote-memory"]);
}

#[test]
fn man_pages_and_completions_have_the_flags_of_every_command() {
    let folder = tempfile::tempdir().unwrap();
    stdout(&["man", folder.path().join("man1").to_str().unwrap()]);
    let page = |name: &str| fs::read_to_string(folder.path().join(format!("man1/{name}.1"))).unwrap();
    for (name, flag) in [("epyctop", "snapshot"), ("epyctop-plan-vm", "hugepages"), ("epyctop-stat", "num_iterations")]
    {
        assert!(page(name).contains(flag), "{name}");
        let line = format!("{} --", name.replace('-', " "));
        assert!(completions(&line).contains(&format!("--{flag}")), "{flag}");
    }
    let help = stdout(&["--help"]);
    let commands = help.lines().filter_map(|line| line.strip_prefix("  epyctop ")?.split(' ').next());
    let offered = completions("epyctop ");
    for command in commands.filter(|word| word.starts_with(char::is_alphabetic) && *word != "help") {
        assert!(page(&format!("epyctop-{command}")).contains(".SH SYNOPSIS"), "{command}");
        assert!(offered.iter().any(|word| word == command), "{command}");
    }
    assert!(page("epyctop-check").contains("sysroot") && !page("epyctop-pin").contains("sysroot"));
}
