//! Converts the journals of formats 1 and 2 to transactions. Nothing else knows of them.
//!
//! | File | Content, as a JSON list |
//! | --- | --- |
//! | `BOOT_NAMESPACE_PID_START.undo` | The pins of one process |
//! | `BOOT_TIME.settings`, `TIME.boot-settings` | The settings of one change; in the second, the boot file too |
//! | `TIME.unit` | The properties of one unit |

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::boot_file::BOOT_FILE;
use super::change_id::ChangeId;
use super::step::Step;
use super::step::file::FileStep;
use super::step::masks::{MasksStep, SavedProcess, SavedThread};
use super::step::settings::SettingsStep;
use super::step::unit::{DropIn, SavedProperty, UnitStep, drop_in_head};
use super::systemctl::Lifetime;
use super::transaction::{FORMAT, Transaction, TransactionState};
use crate::collect::process::pid_namespace;
use crate::ids::{CpuSet, IdSet, Pid, ProcessId, Tid};
use crate::text::Text;

const EXTENSIONS: [&str; 4] = ["undo", "settings", "boot-settings", "unit"];

/// The time of one command in microseconds. The changes of a fix also had a `group`, the time of the fix.
type Batch = i64;

#[derive(Deserialize)]
struct OldPin {
    batch: Batch,
    cpus: CpuSet,
    masks: OldMasks,
    children: bool,
    descendants: Vec<ProcessId>,
    /// Format 1 does not say.
    spread: Option<bool>,
    workload: Option<Text>,
    group: Option<Batch>,
}

#[derive(Deserialize)]
struct OldMasks {
    only: Option<Tid>,
    threads: BTreeMap<Tid, SavedThread>,
    heirs: Option<SavedThread>,
}

#[derive(Deserialize)]
struct OldUnit {
    unit: String,
    properties: Vec<OldProperty>,
    override_file: Option<String>,
    is_transient: bool,
    cleared_affinity: Option<IdSet<u32>>,
    group: Option<Batch>,
}

#[derive(Deserialize)]
struct OldProperty {
    name: String,
    old: String,
    new: String,
    control_file: Option<String>,
}

type OldPins = Vec<(ProcessId, OldPin)>;

/// The steps of one command, from all its files.
#[derive(Default)]
struct OldCommand {
    steps: Vec<Step>,
    /// The steps of a fix may share a time, so the thread tells them apart.
    pins: BTreeMap<(Batch, Option<Tid>), OldPins>,
    namespace: Option<u64>,
    is_fix: bool,
    /// It has only files that outlast a reboot, and they do not name their boot.
    is_of_this_boot: bool,
}

#[derive(Default)]
pub struct OldJournals {
    files: Vec<PathBuf>,
    errors: Vec<String>,
}

impl OldJournals {
    pub fn find<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Self {
        let files = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let is_old = |path: &PathBuf| path.extension().is_some_and(|own| EXTENSIONS.iter().any(|old| own == *old));
        Self { files: files.filter(is_old).collect(), errors: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The transactions, the oldest first and still without ids.
    pub fn convert(&mut self, boot: &str) -> Vec<Transaction> {
        let mut commands = BTreeMap::new();
        self.files.sort();
        self.files.retain(|path| {
            let damage = add_file(path, boot, &mut commands).err();
            let sentence = |error| format!("{} is damaged ({error}); remove it, and undo by hand", path.display());
            self.errors.extend(damage.as_ref().map(sentence));
            damage.is_none()
        });
        commands.into_iter().map(|(time, command)| transaction(time, command, boot)).collect()
    }

    /// The files that can be removed once the transactions are saved.
    pub fn converted(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    pub fn errors(&self) -> &[String] {
        &self.errors
    }
}

/// Ignores what follows the list, which an interrupted undo left behind. Another run may have converted the file.
fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    Ok(Vec::deserialize(&mut serde_json::Deserializer::from_slice(&fs::read(path)?))?)
}

fn command_of(commands: &mut BTreeMap<Batch, OldCommand>, batch: Batch, group: Option<Batch>) -> &mut OldCommand {
    let command = commands.entry(group.unwrap_or(batch)).or_default();
    command.is_fix |= group.is_some();
    command
}

fn add_file(path: &Path, boot: &str, commands: &mut BTreeMap<Batch, OldCommand>) -> io::Result<()> {
    let [stem, extension] = [path.file_stem(), path.extension()].map(|part| part.unwrap_or_default().to_string_lossy());
    let wrong_name = || io::Error::other("its name is not that of a journal");
    let number = |text: &str| text.parse::<u64>().map_err(|_| wrong_name());
    match (&Vec::from_iter(stem.split('_'))[..], &*extension) {
        ([own_boot, ..], "undo" | "settings") if *own_boot != boot => {}
        ([_, namespace, pid, started], "undo") => {
            let id = ProcessId { pid: Pid(number(pid)? as u32), started: number(started)? };
            let namespace = number(namespace)?;
            for pin in read::<OldPin>(path)? {
                let command = command_of(commands, pin.batch, pin.group);
                (command.namespace, command.is_of_this_boot) = (Some(namespace), true);
                command.pins.entry((pin.batch, pin.masks.only)).or_default().push((id, pin));
            }
        }
        ([.., batch], "settings" | "boot-settings") => {
            let at_boot = extension == "boot-settings";
            let values = read::<Value>(path)?;
            let group = values.first().and_then(|first| first["group"].as_i64());
            let steps = settings_steps(values, at_boot)?;
            let command = command_of(commands, number(batch)? as Batch, group);
            command.is_of_this_boot |= !at_boot;
            command.steps.extend(steps);
        }
        ([batch], "unit") => {
            for unit in read::<OldUnit>(path)? {
                command_of(commands, number(batch)? as Batch, unit.group).steps.push(unit_step(unit));
            }
        }
        _ => return Err(wrong_name()),
    }
    Ok(())
}

/// The boot file was a setting whose value was its whole text.
fn settings_steps(values: Vec<Value>, at_boot: bool) -> serde_json::Result<Vec<Step>> {
    let (files, values): (Vec<_>, Vec<_>) = values.into_iter().partition(|value| value["setting"] == "boot-file");
    let mut steps = Vec::new();
    if !values.is_empty() {
        steps.push(Step::Settings(SettingsStep { values: serde_json::from_value(values.into())?, at_boot }));
    }
    for file in files {
        let (old, new) = (String::deserialize(&file["old"])?, String::deserialize(&file["new"])?);
        steps.push(Step::File(FileStep { path: BOOT_FILE.to_owned(), old, new }));
    }
    Ok(steps)
}

/// One drop-in held all properties. It was written only where it was needed, which the journal does not say.
fn unit_step(OldUnit { unit, properties, override_file, is_transient, cleared_affinity, .. }: OldUnit) -> Step {
    let mut new = override_file.clone().unwrap_or_else(|| drop_in_head(&unit));
    new.extend(properties.iter().map(|OldProperty { name, new, .. }| format!("{name}=\n{name}={new}\n")));
    new.extend(cleared_affinity.iter().map(|_| "CPUAffinity=\n"));
    let path = format!("etc/systemd/system/{unit}.d/zz-epyctop.conf");
    let file = FileStep { path, old: override_file.unwrap_or_default(), new };
    let property = |OldProperty { name, old, new, control_file }| SavedProperty {
        name,
        old,
        new,
        control_file: control_file.unwrap_or_default(),
    };
    Step::Unit(UnitStep {
        drop_ins: Vec::from_iter(properties.first().map(|first| DropIn { property: first.name.clone(), file })),
        properties: properties.into_iter().map(property).collect(),
        // The journal has no cgroup, and names a pinned workload by its unit.
        cgroup: unit.clone(),
        invocation: String::new(),
        lifetime: Lifetime::Permanent,
        is_balanced: false,
        withheld: CpuSet::default(),
        unit,
        is_transient,
        cleared_affinity,
    })
}

fn masks_step(mut pins: OldPins, with_cpuset: bool) -> Step {
    pins.sort_by_key(|(id, _)| (id.started, id.pid));
    let mut step = MasksStep { with_cpuset, ..MasksStep::default() };
    let mut roots = BTreeMap::new();
    for (id, pin) in pins {
        step.cpus = &step.cpus | &pin.cpus;
        if pin.spread != Some(false) {
            step.single_cpus = step.cpus.clone();
        }
        (step.thread, step.workload) = (pin.masks.only, pin.workload);
        step.children |= pin.children;
        if pin.children {
            roots.extend(pin.descendants.iter().map(|&descendant| (descendant, id)));
        }
        step.bystanders.extend(pin.descendants);
        let (root, OldMasks { threads, heirs, .. }) = (roots.get(&id).copied().unwrap_or(id), pin.masks);
        step.processes.push(SavedProcess { id, root, cpus: pin.cpus, threads, for_new_threads: heirs });
    }
    for process in &step.processes {
        step.bystanders.remove(&process.id);
    }
    Step::Masks(step)
}

fn transaction(time: Batch, mut command: OldCommand, boot: &str) -> Transaction {
    let has_unit = command.steps.iter().any(|step| matches!(step, Step::Unit(_)));
    let label = if command.is_fix {
        "check --fix"
    } else if has_unit || !command.pins.is_empty() {
        "pin"
    } else {
        "tune"
    };
    let is_lasting = !command.is_of_this_boot && command.steps.iter().all(|step| step.outlasts_reboot());
    command.steps.extend(command.pins.into_values().map(|pins| masks_step(pins, has_unit)));
    Transaction {
        format: FORMAT,
        id: ChangeId::default(),
        boot: if is_lasting { String::new() } else { boot.to_owned() },
        pid_namespace: command.namespace.unwrap_or_else(pid_namespace),
        time: Timestamp::from_microsecond(time).unwrap_or_default(),
        label: label.to_owned(),
        // The journals do not say whether a change was finished.
        state: TransactionState::Applying,
        is_open: false,
        steps: command.steps,
    }
}
