//! `epyctop run`. The lab checks its memory policies.

use std::process::{Command, Stdio};

use crate::support::child::two_cpus;
use crate::support::epyctop;

#[test]
fn the_command_replaces_epyctop_and_has_the_mask() {
    let Some((_, last)) = two_cpus() else { return };
    let script = "echo $$; grep Cpus_allowed_list /proc/self/status; exit 42";
    let mut command = Command::new(env!("CARGO_BIN_EXE_epyctop"));
    let child =
        command.args(["run", &format!("cpu:{last}"), "--", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let (pid, output) = (child.id(), child.wait_with_output().unwrap());
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{pid}\nCpus_allowed_list:\t{last}\n"));
    assert_eq!(output.status.code(), Some(42));
}

#[test]
fn its_own_failures_have_envs_statuses() {
    for (arguments, status) in [
        (&["run", "cpu:60000", "--", "true"][..], 125),
        (&["run", "all", "--mem-policy", "nearby", "--", "true"], 125),
        (&["run", "all"], 125),
        (&["run", "all", "--", "/dev/null"], 126),
        (&["run", "all", "--", "no-such-command"], 127),
    ] {
        epyctop(arguments).assert().code(status);
    }
}
