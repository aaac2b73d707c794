//! The shell commands of a plan for Proxmox: `qm set`, and the hook script that pins each vCPU.

use super::{ProxmoxConfig, ProxmoxError};
use crate::text::shell_word;
use crate::vm::{GuestConfig, GuestOptions, GuestPlan, address_bits_for};

const SNIPPETS: &str = "/var/lib/vz/snippets";
const OWN_HOOK: &str = "has a hook script already. Call the new one from it, with the same arguments.";

/// The commands that install the hook script. `vmid` is a word of the shell.
pub fn hook_commands(config: &ProxmoxConfig, plan: &GuestPlan, vmid: &str) -> String {
    let attach = match config.get("hookscript").filter(|script| !script.starts_with("local:snippets/epyctop-")) {
        Some(_) => format!("# This guest {OWN_HOOK}"),
        None => attach_hook(vmid),
    };
    format!("{}{attach}\n", install_hook(plan, vmid))
}

/// A script that sets the plan and installs the hook, for a guest that exists. It knows that guest's settings only
/// when it runs.
pub fn commands(plan: &GuestPlan, options: &GuestOptions, vmid: &str) -> Result<GuestConfig, ProxmoxError> {
    let mut cautions = Vec::new();
    let mut assignments = ProxmoxConfig::default().assignments(plan, options, &mut cautions)?;
    assignments.retain(|(key, _)| key != "cpu");
    let flag =
        |(key, value): &(String, Option<String>)| Some(format!(" \\\n  --{key} {}", shell_word(value.as_ref()?)));
    let mut flags = String::from_iter(assignments.iter().filter_map(flag));
    let removed = Vec::from_iter(assignments.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| &**key));
    let mut cpu = "";
    if address_bits_for(plan.bytes()).is_some() {
        cpu = r#"cpu=$(setting cpu)
case $cpu in *phys-bits=*) ;; *) cpu=${cpu:-kvm64},phys-bits=host ;; esac
"#;
        flags += " \\\n  --cpu \"$cpu\"";
    }
    let removed = removed.join(",");
    let install = install_hook(plan, vmid);
    let attach = attach_hook(vmid);
    let text = format!(
        r#"config=$(qm config {vmid}) || exit
setting() {{ printf '%s\n' "$config" | sed -n "s/^$1: *//p"; }}
if setting hotplug | grep -q memory || setting args | grep -qE '(^| )--?(smp|m|numa) '; then
    echo "Guest {vmid} has memory hotplug, or sizes in args. Give its file to epyctop plan vm --into." >&2
    exit 1
fi
{cpu}qm set {vmid}{flags} \
  --delete {removed} || exit
{install}case $(setting hookscript) in
    '' | local:snippets/epyctop-*) {attach} ;;
    *) echo "Guest {vmid} {OWN_HOOK} It is {SNIPPETS}/epyctop-{vmid}.sh" >&2 ;;
esac
"#
    );
    Ok(GuestConfig { text, cautions, ..GuestConfig::default() })
}

fn attach_hook(vmid: &str) -> String {
    format!("qm set {vmid} --hookscript local:snippets/epyctop-{vmid}.sh")
}

fn install_hook(plan: &GuestPlan, vmid: &str) -> String {
    let pins = Vec::from_iter(plan.pins.iter().map(ToString::to_string)).join(" ");
    let emulator = &plan.emulator;
    let path = format!("{SNIPPETS}/epyctop-{vmid}.sh");
    format!(
        r#"mkdir -p {SNIPPETS}
cat >{path} <<'HOOK'
#!/bin/bash
# Written by epyctop plan vm. It pins each vCPU to its CPUs, and QEMU's other threads to the emulator's CPUs.
[[ $2 == post-start ]] || exit 0
pins=({pins})
pid=$(<"/var/run/qemu-server/$1.pid") || exit
for task in /proc/"$pid"/task/*; do
    cpus={emulator}
    [[ $(<"$task/comm") =~ ^CPU\ ([0-9]+)/ ]] && cpus=${{pins[BASH_REMATCH[1]]:-$cpus}} found=1
    taskset -pc "$cpus" "${{task##*/}}" >/dev/null || [[ ! -e $task ]] || failed=1
done
[[ $found && ! $failed ]] || {{ echo "$0: could not pin the vCPUs of guest $1" >&2; exit 1; }}
HOOK
chmod +x {path}
"#
    )
}
