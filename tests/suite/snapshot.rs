//! Snapshots: of modelled machines against kept copies, and of this machine against the kernel.

use std::process::Stdio;

use insta::assert_snapshot;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::support::child::Child;
use crate::support::{epyctop, json, machine, screen, stdout};

fn modelled(machine: &str, format: &str) -> String {
    stdout(&["--replay", &screen::recording(machine), "--at", "20s", "--pid", "980", "--format", format])
}

#[test]
fn text_of_768_cpus_is_fit_for_a_ticket() {
    let text = modelled("2x9965", "text");
    let overview = text.lines().take_while(|line| !line.contains("Process 980"));
    // About two screens, even with five findings, four guests, the DIMMs and the devices.
    assert!(overview.count() <= 120 && text.lines().all(|line| line.width() <= 100), "{text}");
    assert_snapshot!("text_768_cpus", text);
}

#[test]
fn markdown() {
    assert_snapshot!("markdown_bergamo", modelled("9754", "markdown"));
}

#[test]
fn json_keeps_its_fields() {
    let mut document: Value = serde_json::from_str(&modelled("9754", "json")).unwrap();
    fn first_of_each(value: &mut Value) {
        match value {
            Value::Array(items) => {
                items.sort_by_key(|item| item.get("threads").is_none());
                items.truncate(1);
                items.iter_mut().for_each(first_of_each);
            }
            Value::Object(fields) => fields.values_mut().for_each(first_of_each),
            _ => {}
        }
    }
    first_of_each(&mut document);
    assert_snapshot!("json_first_of_each_array", serde_json::to_string_pretty(&document).unwrap());
}

#[test]
fn a_sysroot_has_a_tree_and_no_rates() {
    assert_snapshot!("text_sysroot", stdout(&["--sysroot", &machine("7302p-l3-offline"), "--depth", "CPUs"]));
    let document = json(&["--sysroot", &machine("9555-cxl-nosmt")]);
    assert_eq!((&document["cpus"][0]["busy_pct"], &document["sockets"][0]["watts"]), (&Value::Null, &Value::Null));
    assert_eq!(
        (&document["nodes"][1]["cpus"], &document["nodes"][1]["distances"]),
        (&json!([]), &json!({"0": 50, "1": 10}))
    );
}

fn process_in(document: &Value, pid: u32) -> &Value {
    document["processes"].as_array().unwrap().iter().find(|process| process["pid"] == pid).unwrap()
}

#[test]
fn a_busy_process_is_reported_under_a_limit_of_32_descriptors() {
    let child = Child::busy("spinner");
    let script = format!("ulimit -n 32; exec \"$0\" --format json -i 0.3 -n 2 --pid {}", child.pid());
    let output =
        std::process::Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_epyctop")]).output().unwrap();
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    let process = process_in(&document, child.pid());
    assert!(process["cpu_pct"].as_f64().unwrap() > 0.0 && document["machine"]["busy_pct"].as_f64().unwrap() > 0.0);
    assert_eq!((&process["name"], &process["threads"][0]["tid"]), (&json!("spinner"), &json!(child.pid())));
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let names: [(&[u8], &str); 4] = [
        (b"a\x1b[2Jb", r"a\x1b[2Jb"),
        (b"two\nlines", r"two\nlines"),
        (b"x) R 1 (y", "x) R 1 (y"),
        (b"cut\xe6\x95", "cut\u{fffd}"),
    ];
    let children = names.map(|(name, _)| Child::asleep(name));
    let pids = children.iter().map(|child| child.pid().to_string()).collect::<Vec<_>>().join(",");
    let arguments = ["-i", "0.05", "-n", "1", "--pid", &pids];
    let (document, text) = (json(&arguments), stdout(&arguments));
    for (child, (_, shown)) in children.iter().zip(names) {
        assert_eq!(process_in(&document, child.pid())["name"], shown);
        assert!(text.contains(&format!("Process {}: {shown}", child.pid())), "{text}");
    }
    for output in [text, stdout(&[&arguments[..], &["--format", "markdown"]].concat())] {
        assert!(!output.contains(|character: char| character.is_control() && character != '\n'));
    }
}

#[test]
fn redaction_hides_host_user_and_process_names() {
    let child = Child::asleep(b"secret-project");
    let arguments = ["-i", "0.05", "-n", "1", "--redact", "--pid", &child.pid().to_string()];
    let document = json(&arguments);
    let process = process_in(&document, child.pid());
    assert!(process["user"].as_str().unwrap().starts_with("user-"));
    assert_eq!((&process["threads"][0]["name"], &document["host"]["name"]), (&process["name"], &json!("host")));
    assert!(!document.to_string().contains("secret") && !stdout(&arguments).contains("secret"));
}

#[test]
fn a_locale_without_utf8_gets_ascii() {
    let output = epyctop(&["--sysroot", &machine("9555-cxl-nosmt")]).env("LC_ALL", "C").output().unwrap().stdout;
    assert!(output.is_ascii() && String::from_utf8(output).unwrap().contains("-- Topology ---"));
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_epyctop"));
    let output = command.args(["-i", "0.01"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
