//! Drives changes, an administrator and faults against a modelled host, and checks what an undo leaves.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::model_host::{DROP_INS, Fault, ModelHost, ModelUnit, SILENT, THP, UNIT, UNIT_CGROUP, governor};
use crate::change::boot_file::BOOT_FILE;
use crate::change::plan::PlannedProcess;
use crate::change::{
    ChangeError, ChangeId, ChangeReport, PinPlan, PinRequest, PlannedChange, SettingChange, SettingScope, UndoTarget,
    Writer,
};
use crate::ids::{CpuSet, NodeSet, Pid, ProcessId};
use crate::sample::{CgroupOwner, Workload};
use crate::sysfs::setting::Setting;
use crate::testing::{Sketch, cpus, seeded};

const UNIT_FILES: [&str; 4] =
    ["", "CPUAffinity=0-1", "AllowedCPUs=0-3\nCPUQuota=10%", "AllowedCPUs=0-3\nCPUAffinity=0-1"];
const PINS: [&str; 4] = ["0-1", "2-3", "4-5", "4,6"];
/// An administrator who chooses just what a pin has set cannot be told from that pin, so these are other CPUs.
const CHOICES: [&str; 3] = ["0,7", "1,7", "3,6-7"];

#[derive(Clone, Copy, Debug)]
enum Target {
    /// One of the processes that start no others.
    Worker(usize),
    Tree,
    Cgroup,
    Unit,
    PersistedUnit,
}

#[derive(Clone, Debug)]
enum Request {
    Pin(Target, &'static str),
    Thp(&'static str, bool),
    Governor(&'static str, &'static str, bool),
    Quota(u32),
}

#[derive(Clone, Debug)]
enum Event {
    Apply(Vec<Request>, Fault),
    Undo(Option<u64>, Fault),
    UndoAll(Fault),
    SetsMask(usize, &'static str),
    SetsThp,
    SetsGovernor(u32),
    SetsProperty(&'static str),
    EditsBootFile,
    EditsDropIn,
    /// With whether the child's parent ends at once.
    Fork(bool),
    End(usize),
    Restart,
    Hotplug,
    ClockStep(i64),
}

fn any_request() -> impl Strategy<Value = Request> {
    let of = |words: &'static [&'static str]| prop::sample::select(words);
    let whole = prop::sample::select(&[Target::Tree, Target::Cgroup, Target::Unit, Target::PersistedUnit]);
    prop_oneof![
        6 => (prop_oneof![1 => (0..8usize).prop_map(Target::Worker), 3 => whole], of(&PINS)).prop_map(|(target, cpus)| Request::Pin(target, cpus)),
        1 => (of(&["always", "madvise", "never"]), any::<bool>()).prop_map(|(value, persist)| Request::Thp(value, persist)),
        2 => (of(&["schedutil", "powersave", "ondemand"]), of(&["0-7", "4-5"]), any::<bool>())
            .prop_map(|(value, cpus, persist)| Request::Governor(value, cpus, persist)),
        1 => (1..4u32).prop_map(|cpus| Request::Quota(cpus * 100)),
    ]
}

fn any_event() -> impl Strategy<Value = Event> {
    let fault = || prop_oneof![3 => Just(Fault::None), 1 => (1..10usize).prop_map(Fault::Failure), 1 => (1..10usize).prop_map(Fault::Kill)];
    // The remedies of a fix are about different things.
    let fix = (any_request(), 1..4u32).prop_map(|(first, cpus)| match first {
        Request::Quota(_) => vec![first, Request::Thp("never", false)],
        _ => vec![first, Request::Quota(cpus * 100)],
    });
    let requests = prop_oneof![4 => any_request().prop_map(|request| vec![request]), 1 => fix];
    let choice = || prop::sample::select(&CHOICES);
    prop_oneof![
        14 => (requests, fault()).prop_map(|(requests, fault)| Event::Apply(requests, fault)),
        6 => (prop::option::of(1..6u64), fault()).prop_map(|(id, fault)| Event::Undo(id, fault)),
        1 => fault().prop_map(Event::UndoAll),
        2 => (0..8usize, choice()).prop_map(|(index, cpus)| Event::SetsMask(index, cpus)),
        1 => Just(Event::SetsThp),
        1 => (4..6u32).prop_map(Event::SetsGovernor),
        1 => choice().prop_map(Event::SetsProperty),
        1 => Just(Event::EditsBootFile),
        1 => Just(Event::EditsDropIn),
        3 => any::<bool>().prop_map(Event::Fork),
        1 => (0..8usize).prop_map(Event::End),
        1 => Just(Event::Restart),
        2 => Just(Event::Hotplug),
        1 => (-9000..9000i64).prop_map(Event::ClockStep),
    ]
}

/// All that a change can touch.
#[derive(Clone, Debug, PartialEq)]
struct State {
    masks: BTreeMap<ProcessId, Vec<CpuSet>>,
    settings: BTreeMap<String, String>,
    unit: ModelUnit,
    unit_on_disk: ModelUnit,
    files: BTreeMap<String, String>,
}

struct Model {
    host: Arc<ModelHost>,
    writer: Writer,
    master: ProcessId,
    /// The start, with what the administrator has done since.
    expected: State,
    has_set_property: bool,
    /// The lines that the administrator has added to files of epyctop.
    added_lines: Vec<(String, String)>,
    edits: usize,
    /// The state before each change after which only epyctop has done anything, and all of it as it should.
    before: BTreeMap<ChangeId, State>,
}

fn state(host: &ModelHost) -> State {
    let (unit_on_disk, machine) = (host.unit_on_disk(), host.machine());
    let masks = machine
        .processes
        .iter()
        .map(|(&id, process)| (id, (0..process.masks.len()).map(|thread| machine.mask(process, thread)).collect()));
    let settings = (0..8).map(governor).chain([THP.to_owned()]).map(|path| (path.clone(), host.get(&path)));
    State {
        masks: masks.collect(),
        settings: settings.collect(),
        unit: machine.unit.clone(),
        unit_on_disk,
        files: host.files_in("etc"),
    }
}

impl Model {
    fn new(unit_file: &'static str) -> Self {
        let host = Arc::new(ModelHost::new(unit_file));
        let master = host.machine().start(Pid(1), "/batch", vec![cpus("0-7"), cpus("6-7")]);
        host.machine().start(master.pid, "/batch", vec![cpus("2-3")]);
        host.machine().start(Pid(1), "/", vec![cpus("0-7"); 2]);
        let (writer, expected) = (Writer::on(host.clone(), false), state(&host));
        Self {
            host,
            writer,
            master,
            expected,
            has_set_property: false,
            added_lines: Vec::new(),
            edits: 0,
            before: BTreeMap::new(),
        }
    }

    fn in_cgroup(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<ProcessId> {
        self.host.machine().processes.iter().filter(|(_, it)| is_wanted(it.cgroup)).map(|(&id, _)| id).collect()
    }

    /// One outside the unit, if any is left.
    fn process(&self, index: usize) -> Option<ProcessId> {
        self.in_cgroup(|cgroup| cgroup != UNIT_CGROUP).into_iter().cycle().nth(index)
    }

    fn pin(&self, target: Target, list: &str) -> Option<PinPlan> {
        let mut request = PinRequest { cpus: &cpus(list) & &self.host.machine().online, ..PinRequest::default() };
        let mut children = Vec::new();
        match target {
            Target::Worker(index) => request.processes.push(self.process(index).filter(|&id| id != self.master)?),
            Target::Tree => {
                let processes = &self.host.machine().processes;
                processes.get(&self.master)?;
                children.extend(processes.iter().filter(|(_, it)| it.parent == self.master.pid).map(|(&id, _)| id));
                (request.processes, request.children) = (vec![self.master], true);
            }
            Target::Cgroup | Target::Unit | Target::PersistedUnit => {
                let path = if matches!(target, Target::Cgroup) { "/batch" } else { UNIT_CGROUP };
                request.processes = self.in_cgroup(|cgroup| cgroup == path);
                request.workload = Some(Arc::new(Workload::from(&CgroupOwner::of(path).unwrap())));
                request.persist = matches!(target, Target::PersistedUnit);
                if path == UNIT_CGROUP {
                    request.cpus = &request.cpus - &cpus("5");
                }
            }
        }
        let member = |id, root| PlannedProcess { id, name: "worker".into(), root, nodes: NodeSet::default() };
        let members = request.processes.iter().map(|&id| member(id, id));
        let members = Vec::from_iter(members.chain(children.into_iter().map(|id| member(id, self.master))));
        (!members.is_empty()).then(|| PinPlan { new: request.cpus.clone(), request, members, ..PinPlan::default() })
    }

    fn plan(&self, request: &Request) -> Option<PlannedChange> {
        let settings = |change: SettingChange, persist: bool| PlannedChange::Settings {
            at_boot: Vec::from_iter(persist.then(|| change.clone())),
            now: vec![change],
        };
        Some(match *request {
            Request::Pin(target, list) => {
                PlannedChange::Pin(Arc::new(self.pin(target, list)?), Arc::new(Sketch::default().topology()))
            }
            Request::Thp(value, persist) => {
                settings(SettingChange::new(Setting::Thp, SettingScope::Machine, value), persist)
            }
            Request::Governor(value, list, persist) => {
                let scope = SettingScope::Cpus(&cpus(list) & &self.host.machine().online);
                settings(SettingChange::new(Setting::Governor, scope, value), persist)
            }
            Request::Quota(pct) => {
                PlannedChange::UnitProperty { cgroup: UNIT_CGROUP.into(), assignment: format!("CPUQuota={pct}%") }
            }
        })
    }

    /// None if the command was killed.
    fn with_fault<T>(&self, fault: Fault, command: impl FnOnce() -> T) -> Option<T> {
        self.host.machine().fault = fault;
        self.host.machine().writes = 0;
        let result = command();
        self.host.machine().fault = Fault::None;
        (!matches!(fault, Fault::Kill(nth) if nth <= self.host.machine().writes)).then_some(result)
    }

    fn assert_in_effect(&self, change: &PlannedChange) {
        let now = state(&self.host);
        match change {
            PlannedChange::Pin(plan, _) => {
                let mut masks = plan.members.iter().flat_map(|member| &now.masks[&member.id]);
                assert!(masks.all(|mask| *mask == plan.new), "{now:?}");
                let lasts = now.unit_on_disk.cpus == plan.new
                    && (now.unit_on_disk.affinity.is_empty() || plan.new.is_subset(&now.unit_on_disk.affinity));
                assert!(lasts || !plan.request.persist, "{now:?}");
            }
            PlannedChange::Settings { now: changes, at_boot } => {
                let SettingChange { setting, value, .. } = &changes[0];
                assert!(changes[0].instances().iter().all(|it| now.settings[&setting.path(it)] == *value));
                assert!(at_boot.is_empty() || now.files[BOOT_FILE].contains(&format!(" {value}\n")));
            }
            PlannedChange::UnitProperty { assignment, .. } => {
                assert_eq!(format!("CPUQuota={}%", now.unit_on_disk.quota_pct.unwrap()), *assignment);
            }
            PlannedChange::Irqs(_) => unreachable!(),
        }
    }

    fn apply(&mut self, requests: &[Request], fault: Fault) {
        let changes = Vec::from_iter(requests.iter().filter_map(|request| self.plan(request)));
        let before = state(&self.host);
        match self.with_fault(fault, || self.writer.apply("test", &changes, &SILENT)) {
            Some(Ok(reports)) if reports.iter().all(ChangeReport::is_complete) => {
                changes.iter().for_each(|change| self.assert_in_effect(change));
                match reports.first().and_then(|report| report.id) {
                    Some(id) => drop(self.before.insert(id, before)),
                    None => assert_eq!(state(&self.host), before, "a change was not logged"),
                }
            }
            None | Some(Ok(_) | Err(ChangeError::NotRestored { .. })) => self.before.clear(),
            Some(Err(error)) => {
                let now = state(&self.host);
                // A reload also brings in what an earlier kill has left in the files.
                let was_settled = before.unit == before.unit_on_disk;
                assert!(now == before || !was_settled, "it failed with '{error}', but {before:?} became {now:?}");
            }
        }
    }

    fn undo(&mut self, target: &UndoTarget, fault: Fault) {
        let was_settled = {
            let now = state(&self.host);
            now.unit == now.unit_on_disk
        };
        let listed = self.writer.logged_changes(&UndoTarget::All, &SILENT).unwrap().0;
        let result = self.with_fault(fault, || self.writer.undo(target, &SILENT));
        let is_complete = matches!(&result, Some(Ok(report)) if report.is_complete());
        let latest = self.before.pop_last().filter(|(id, _)| listed.first().is_some_and(|it| it.id == *id));
        match (target, latest) {
            (UndoTarget::Latest, Some((_, before)))
                if is_complete && was_settled && before.unit == before.unit_on_disk =>
            {
                assert_eq!(state(&self.host), before);
            }
            (UndoTarget::All, _) if is_complete => {
                self.before.clear();
                self.assert_restored();
            }
            _ => self.before.clear(),
        }
    }

    fn assert_restored(&self) {
        let (mut now, mut expected) = (state(&self.host), self.expected.clone());
        for (path, line) in &self.added_lines {
            assert!(self.host.get(path).contains(line), "{line} is gone from {path}");
            now.files.remove(path);
        }
        if self.has_set_property {
            // The unit's cpuset is the administrator's. systemd itself adds the unit file's CPUs to it at a reload.
            for unit in [&now.unit, &now.unit_on_disk] {
                assert!(unit.cpus == expected.unit.cpus || unit.cpus == &expected.unit.cpus | &cpus("0-3"), "{now:?}");
                assert_eq!(unit.quota_pct, expected.unit.quota_pct);
            }
            (now.unit, now.unit_on_disk) = (expected.unit.clone(), expected.unit_on_disk.clone());
            now.files.retain(|path, _| !path.starts_with("etc/systemd") || path.contains("Quota"));
            for id in self.in_cgroup(|cgroup| cgroup == UNIT_CGROUP) {
                now.masks.remove(&id);
                expected.masks.remove(&id);
            }
        }
        assert_eq!(now, expected);
    }

    fn add_line(&mut self, path: &str, line: String) {
        self.host.put(path, &format!("{}{line}\n", self.host.get(path)));
        self.added_lines.push((path.to_owned(), line));
    }

    fn set(&mut self, path: String) {
        let value = format!("choice{}", self.edits);
        self.host.put(&path, &value);
        self.expected.settings.insert(path, value);
    }

    fn run(&mut self, event: &Event) {
        match *event {
            Event::Apply(ref requests, fault) => return self.apply(requests, fault),
            Event::Undo(id, fault) => {
                return self.undo(&id.map_or(UndoTarget::Latest, |id| UndoTarget::Change(ChangeId(id))), fault);
            }
            Event::UndoAll(fault) => return self.undo(&UndoTarget::All, fault),
            Event::ClockStep(seconds) => return self.host.machine().clock += seconds,
            Event::SetsMask(index, list) => {
                let Some(id) = self.process(index) else { return };
                self.host.machine().processes.get_mut(&id).unwrap().masks[0] = cpus(list);
                self.expected.masks.get_mut(&id).unwrap()[0] = cpus(list);
            }
            Event::SetsThp => self.set(THP.to_owned()),
            Event::SetsGovernor(cpu) => self.set(governor(cpu)),
            Event::SetsProperty(list) => {
                self.host.set_property(&format!("AllowedCPUs={list}"));
                (self.expected.unit.cpus, self.has_set_property) = (cpus(list), true);
            }
            Event::EditsBootFile if !self.host.get(BOOT_FILE).is_empty() => {
                self.add_line(BOOT_FILE, format!("w /proc/sys/vm/swappiness - - - - {}", self.edits));
            }
            Event::EditsBootFile => {}
            Event::EditsDropIn => {
                let Some(path) = self.host.files_in(DROP_INS[0]).into_keys().next() else { return };
                self.add_line(&path, format!("LimitNOFILE={}", self.edits));
            }
            Event::Fork(is_orphan) => {
                let mut machine = self.host.machine();
                let Some(mask) = machine.processes.get(&self.master).map(|it| it.masks[0].clone()) else { return };
                // Only the cgroup tells of an orphan, so none is left by a tree that may be pinned.
                let is_orphan = is_orphan && !self.host.log().iter().any(|it| it.contains("\"children\":true"));
                let child = machine.start(if is_orphan { Pid(1) } else { self.master.pid }, "/batch", vec![mask]);
                self.expected.masks.insert(child, vec![self.expected.masks[&self.master][0].clone()]);
            }
            Event::End(index) => {
                let is_tree_pinned = self.host.log().iter().any(|it| it.contains("\"children\":true"));
                let Some(id) = self.process(index).filter(|&id| id != self.master || !is_tree_pinned) else { return };
                self.host.machine().processes.remove(&id);
                self.expected.masks.remove(&id);
            }
            Event::Restart => {
                let old = self.in_cgroup(|cgroup| cgroup == UNIT_CGROUP);
                self.host.restart();
                for (old, new) in old.into_iter().zip(self.in_cgroup(|cgroup| cgroup == UNIT_CGROUP)) {
                    let masks = self.expected.masks.remove(&old).unwrap();
                    self.expected.masks.insert(new, masks);
                }
            }
            Event::Hotplug => {
                let is_whole = self.host.machine().online == cpus("0-7");
                self.host.set_online(if is_whole { "0-4,6-7" } else { "0-7" });
            }
        }
        self.edits += 1;
        self.before.clear();
    }

    fn finish(&mut self) {
        self.host.set_online("0-7");
        let report = self.writer.undo(&UndoTarget::All, &SILENT).unwrap();
        assert!(report.is_complete() || self.edits > 0, "{report:?}");
        self.assert_restored();
        assert_eq!(self.host.log().first(), None, "{report:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..seeded() })]

    #[test]
    fn after_undoing_all_the_host_is_as_at_the_start_but_for_the_administrators_choices(
        unit_file in prop::sample::select(&UNIT_FILES),
        events in prop::collection::vec(any_event(), 1..14),
    ) {
        let mut model = Model::new(unit_file);
        events.iter().for_each(|event| model.run(event));
        model.finish();
    }
}

#[test]
fn a_kill_or_a_failure_at_any_write_of_a_change_or_of_its_undo_loses_nothing() {
    let requests = [
        Request::Pin(Target::PersistedUnit, "4,6"),
        Request::Governor("powersave", "4-5", true),
        Request::Pin(Target::Cgroup, "0-1"),
    ];
    let writes = |event: Event| {
        let mut model = Model::new(UNIT_FILES[3]);
        model.apply(&requests, Fault::None);
        if matches!(event, Event::Undo(..)) {
            model.run(&event);
        }
        model.host.machine().writes
    };
    let (in_change, in_undo) = (writes(Event::Hotplug), writes(Event::Undo(None, Fault::None)));
    assert!(in_change > 15 && in_undo > 15, "{in_change} and {in_undo}");
    for fault in [Fault::Kill, Fault::Failure] {
        let of_change = (1..=in_change).map(|nth| (fault(nth), Fault::None));
        for (first, second) in of_change.chain((1..=in_undo).map(|nth| (Fault::None, fault(nth)))) {
            let mut model = Model::new(UNIT_FILES[3]);
            model.apply(&requests, first);
            model.undo(&UndoTarget::Latest, second);
            model.finish();
        }
    }
}

impl Model {
    fn applied(&mut self, request: Request) -> Option<ChangeId> {
        self.writer.apply("test", &[self.plan(&request).unwrap()], &SILENT).unwrap()[0].id
    }

    fn listed(&self) -> Vec<u64> {
        self.writer.logged_changes(&UndoTarget::All, &SILENT).unwrap().0.iter().map(|change| change.id.0).collect()
    }
}

#[test]
fn a_lapsed_change_is_dropped_and_leaves_the_one_before() {
    let mut model = Model::new("");
    model.applied(Request::Thp("never", true));
    model.applied(Request::Pin(Target::Unit, "0-1"));
    model.run(&Event::Restart);
    let report = model.writer.undo(&UndoTarget::Latest, &SILENT).unwrap();
    assert!(report.notes[0].starts_with("Change c2 has lapsed") && report.notes[1].contains("epyctop undo c1"));
    assert_eq!((model.host.get(THP), model.listed()), ("never".to_owned(), vec![1]));
}

#[test]
fn a_change_is_undone_by_its_id_unless_a_later_one_has_changed_the_same() {
    let mut model = Model::new("");
    for request in [Request::Thp("never", false), Request::Quota(200), Request::Thp("madvise", false)] {
        model.applied(request);
    }
    assert_eq!(model.applied(Request::Quota(200)), None);
    let undo = |id| model.writer.undo(&UndoTarget::Change(ChangeId(id)), &SILENT).map_err(|error| error.to_string());
    assert!(undo(1).unwrap_err().ends_with("run epyctop undo c3 first"));
    assert!(undo(2).unwrap().is_complete() && undo(2).unwrap_err().starts_with("there is no change c2"));
    model.writer.forget(ChangeId(3), &SILENT).unwrap();
    assert_eq!((model.host.get(THP), model.listed()), ("madvise".to_owned(), vec![1]));
    assert_eq!(model.applied(Request::Quota(200)), Some(ChangeId(4)), "an id is never given twice");
}

#[test]
fn an_offline_cpu_stays_in_the_log_and_blocks_no_other_change() {
    let mut model = Model::new("");
    model.applied(Request::Governor("ondemand", "0-7", false));
    model.applied(Request::Governor("powersave", "0-7", false));
    model.run(&Event::Hotplug);
    for id in [2, 1] {
        assert!(!model.writer.undo(&UndoTarget::Change(ChangeId(id)), &SILENT).unwrap().is_complete());
    }
    assert_eq!([4, 5].map(|cpu| model.host.get(&governor(cpu))), ["schedutil", "powersave"]);
    assert_eq!(model.listed(), [2, 1]);
    model.finish();
}

#[test]
fn after_a_reboot_only_what_outlasts_it_is_left_to_undo() {
    let mut model = Model::new("");
    for request in [
        Request::Thp("never", true),
        Request::Governor("powersave", "0-7", false),
        Request::Pin(Target::PersistedUnit, "2-3"),
    ] {
        model.applied(request);
    }
    model.host.put("proc/sys/kernel/random/boot_id", "second");
    (0..8).for_each(|cpu| model.host.put(&governor(cpu), "schedutil"));
    model.run(&Event::Restart);
    assert_eq!(model.listed(), [3, 1]);
    model.finish();
}

#[test]
fn a_later_set_property_wins_over_a_persisted_pin_also_after_a_reload() {
    let mut model = Model::new(UNIT_FILES[3]);
    model.applied(Request::Pin(Target::PersistedUnit, "4,6"));
    model.host.set_property("AllowedCPUs=7");
    assert_eq!(model.host.unit_on_disk().cpus, cpus("7"));
    let report = model.writer.undo(&UndoTarget::Latest, &SILENT).unwrap();
    assert_eq!(report.errors[0], format!("{UNIT}: something else has set AllowedCPUs=7 since, which stays"));
    assert_eq!(model.host.unit_on_disk(), ModelUnit { cpus: cpus("7"), ..ModelUnit::default() });
}

#[test]
fn a_script_that_pins_in_a_loop_fills_no_disk_and_can_be_undone() {
    let mut model = Model::new("");
    for list in PINS.into_iter().cycle().take(50) {
        model.applied(Request::Pin(Target::Cgroup, list));
    }
    assert_eq!(model.listed().len(), 32);
    model.finish();
}

#[test]
fn a_change_that_the_disk_has_no_room_for_is_logged_in_memory_and_keeps_its_place_in_the_order() {
    let mut model = Model::new("");
    model.applied(Request::Thp("never", true));
    model.apply(&[Request::Thp("madvise", false)], Fault::Failure(1));
    model.apply(&[Request::Quota(200)], Fault::Failure(1));
    model.applied(Request::Thp("never", false));
    assert!(!model.host.get("run/epyctop/changes/c2.json").is_empty());
    assert_eq!(model.listed(), [3, 2, 1], "a change that outlasts a reboot needs the disk");
    model.finish();
}

#[test]
fn a_target_names_its_latest_change_also_if_that_has_lapsed_and_never_one_of_others_too() {
    let mut model = Model::new("");
    let unit = UndoTarget::Workload(Arc::new(Workload::from(&CgroupOwner::of(UNIT_CGROUP).unwrap())));
    model.applied(Request::Pin(Target::PersistedUnit, "0-1"));
    model.applied(Request::Pin(Target::Unit, "1"));
    model.run(&Event::Restart);
    assert!(model.writer.undo(&unit, &SILENT).unwrap().notes[0].starts_with("Change c2 has lapsed"));
    model.apply(&[Request::Quota(200), Request::Thp("never", false)], Fault::None);
    assert!(model.writer.undo(&unit, &SILENT).unwrap_err().to_string().ends_with("undo c3 undoes all of them"));
    assert_eq!(model.listed(), [3, 1]);
    model.undo(&UndoTarget::Latest, Fault::None);
    let stopped = UndoTarget::Workload(crate::change::stopped_unit("unit:db").unwrap());
    assert!(model.writer.undo(&stopped, &SILENT).unwrap().is_complete() && model.listed().is_empty());
}

#[test]
fn a_process_that_has_left_the_cgroup_with_the_pin_is_restored_and_an_earlier_one_is_not_touched() {
    let mut model = Model::new("");
    let log_in = |model: &mut Model, earlier| {
        let shell = model.host.machine().start(model.master.pid, "/session", vec![cpus("0-1")]);
        model.expected.masks.insert(shell, vec![cpus(earlier)]);
    };
    log_in(&mut model, "0-1");
    model.applied(Request::Pin(Target::Cgroup, "0-1"));
    log_in(&mut model, "0-7");
    model.finish();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn a_trial_gives_each_candidate_the_state_of_the_start_and_one_undo_ends_it(
        unit_file in prop::sample::select(&UNIT_FILES),
        candidates in prop::collection::vec(prop::option::of(any_request()), 1..5),
        fault in prop_oneof![Just(Fault::None), (1..40usize).prop_map(Fault::Failure), (1..40usize).prop_map(Fault::Kill)],
    ) {
        let model = Model::new(unit_file);
        let trial = || {
            let transaction = model.writer.open("trial", &SILENT)?;
            let switched = candidates.iter().try_for_each(|request| {
                let changes = Vec::from_iter(request.iter().filter_map(|request| model.plan(request)));
                if transaction.switch(&changes, &|| None, &SILENT)?.iter().all(ChangeReport::is_complete) {
                    changes.iter().for_each(|change| model.assert_in_effect(change));
                    assert!(!changes.is_empty() || state(&model.host) == model.expected);
                }
                Ok(())
            });
            transaction.close(&SILENT).and(switched)
        };
        if !matches!(model.with_fault(fault, trial), Some(Ok(()))) {
            let _ = model.writer.undo(&UndoTarget::Latest, &SILENT);
        }
        model.assert_restored();
        prop_assert_eq!(model.writer.logged_changes(&UndoTarget::All, &SILENT).unwrap().0.len(), 0);
    }
}
