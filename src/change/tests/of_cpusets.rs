//! Partitions, and the list of the placements of `balance`, on the modelled host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::model_host::{Fault, ModelHost, SILENT, UNIT_CGROUP};
use crate::change::plan::PlannedProcess;
use crate::change::{ChangeError, ChangeId, PinPlan, PinRequest, PlannedChange, UndoTarget, Writer};
use crate::collect::state::BalancedList;
use crate::ids::{NodeSet, Pid};
use crate::sample::{CgroupOwner, Workload};
use crate::testing::{Sketch, cpus};

const CGROUPS: &str = "sys/fs/cgroup";

struct Model {
    host: Arc<ModelHost>,
    writer: Writer,
}

impl Model {
    fn new(kernel: &str) -> Self {
        let host = Arc::new(ModelHost::new(""));
        host.put("proc/sys/kernel/osrelease", kernel);
        host.put("run/systemd/system/README", "");
        for cgroup in ["/system.slice", UNIT_CGROUP] {
            host.put(&format!("{CGROUPS}{cgroup}/cpuset.cpus.partition"), "member");
            host.put(&format!("{CGROUPS}{cgroup}/cpuset.cpus.exclusive"), "");
        }
        Self { writer: Writer::on(host.clone(), false), host }
    }

    fn pin(&self, list: &str, options: PinRequest) -> Result<Option<ChangeId>, ChangeError> {
        let machine = self.host.machine();
        let ids =
            Vec::from_iter(machine.processes.iter().filter(|(_, it)| it.cgroup == UNIT_CGROUP).map(|(&id, _)| id));
        drop(machine);
        let members =
            ids.iter().map(|&id| PlannedProcess { id, name: "db".into(), root: id, nodes: NodeSet::default() });
        let (members, workload) = (members.collect(), Workload::from(&CgroupOwner::of(UNIT_CGROUP).unwrap()));
        let request = PinRequest { processes: ids, workload: Some(Arc::new(workload)), cpus: cpus(list), ..options };
        let plan = PinPlan { request, members, new: cpus(list), ..PinPlan::default() };
        let change =
            PlannedChange::Pin(Arc::new(plan), Arc::new(Sketch { offline: "8-31", ..Sketch::default() }.topology()));
        Ok(self.writer.apply("pin", &[change], &SILENT)?[0].id)
    }

    fn refusal(&self, list: &str) -> String {
        let before = self.state();
        let refusal = self.pin(list, exclusive(false)).unwrap_err().to_string();
        assert_eq!(self.state(), before);
        refusal
    }

    /// The files of cgroups and of systemd, and the masks.
    fn state(&self) -> BTreeMap<String, String> {
        let mut state =
            BTreeMap::from_iter([CGROUPS, "etc", "run/systemd"].into_iter().flat_map(|it| self.host.files_in(it)));
        let machine = self.host.machine();
        state.extend(machine.processes.iter().map(|(id, it)| (id.pid.to_string(), machine.mask(it, 0).to_string())));
        state
    }

    fn undo(&self) {
        assert!(self.writer.undo(&UndoTarget::Latest, &SILENT).unwrap().is_complete());
    }

    /// The unit's CPUs, and whether they last.
    fn balanced(&self) -> Option<(String, bool)> {
        let list: BalancedList = serde_json::from_str(&self.host.get("run/epyctop/changes/balanced")).ok()?;
        list.cgroups.get(UNIT_CGROUP).map(|it| (it.cpus.to_string(), it.is_lasting))
    }
}

fn exclusive(persist: bool) -> PinRequest {
    PinRequest { exclusive: true, persist, ..PinRequest::default() }
}

#[test]
fn a_partition_adds_to_the_exclusive_cpus_of_its_slice_and_an_undo_takes_out_only_its_own() {
    let model = Model::new("6.12.0");
    let file = |cgroup: &str, name: &str| format!("{CGROUPS}{cgroup}/cpuset.cpus.{name}");
    model.host.put(&file("/system.slice", "exclusive"), "2");
    let before = model.state();
    model.pin("4-5", exclusive(false)).unwrap();
    let files = [file("/system.slice", "exclusive"), file(UNIT_CGROUP, "exclusive"), file(UNIT_CGROUP, "partition")];
    assert_eq!(files.map(|path| model.host.get(&path)), ["2,4-5", "4-5", "root"]);
    assert!(model.host.files_in("etc").is_empty() && model.host.machine().unit.cpus == cpus("4-5"));
    model.undo();
    assert_eq!(model.state(), before);
}

#[test]
fn a_kill_or_a_failure_at_any_write_of_a_partition_loses_nothing() {
    for (persist, fault) in [(true, Fault::Kill as fn(_) -> _), (false, Fault::Kill), (true, Fault::Failure)] {
        let faults = (1..).map(|nth| {
            let model = Model::new("6.12.0");
            let before = model.state();
            model.host.machine().fault = fault(nth);
            let _ = model.pin("4-5", exclusive(persist));
            let _ = model.writer.undo(&UndoTarget::All, &SILENT);
            model.host.machine().fault = Fault::None;
            let has_happened = model.host.machine().writes >= nth;
            model.writer.undo(&UndoTarget::All, &SILENT).unwrap();
            assert_eq!((model.state(), model.host.log()), (before, Vec::new()), "{:?}", fault(nth));
            has_happened
        });
        assert!(faults.take_while(|&has_happened| has_happened).count() > 15);
    }
}

#[test]
fn a_partition_takes_neither_the_last_core_nor_what_another_was_given() {
    let model = Model::new("6.12.0");
    assert!(model.refusal("0-7").contains("the host's last core"));
    model.host.put("etc/systemd/system/night.service", "[Service]\nCPUAffinity=1 2");
    assert!(model.refusal("2-3").starts_with("night.service has CPUAffinity=1-2"));
    model.host.put(&format!("{CGROUPS}/batch/cpuset.cpus"), "4");
    assert!(model.refusal("4-5").starts_with("/batch has the cpuset 4"));
    let other = model.host.machine().start(Pid(1), "/", vec![cpus("0-7"), cpus("6")]);
    assert!(model.refusal("6-7").starts_with(&format!("worker {} is pinned to CPU 6", other.pid)));
    model.host.put(&format!("{CGROUPS}/system.slice/cpuset.cpus"), "5");
    assert!(
        model.refusal("7").contains("allows only CPU 5") && model.refusal("5").contains("last core of /system.slice")
    );
}

#[test]
fn neither_a_lasting_pin_nor_its_undo_touches_the_partition_beside_it() {
    let model = Model::new("6.12.0");
    for (name, value) in [("cpuset.cpus", "6-7"), ("cpuset.cpus.partition", "root")] {
        model.host.put(&format!("{CGROUPS}/system.slice/rt.service/{name}"), value);
    }
    let lasting = || PinRequest { persist: true, ..PinRequest::default() };
    assert!(model.pin("4-6", lasting()).unwrap_err().to_string().starts_with("CPU 6 is exclusive"));
    model.pin("4-5", lasting()).unwrap();
    // Its undo stops after the write that stands for no limit.
    model.host.machine().writes = 0;
    model.host.machine().fault = Fault::Kill(3);
    let _ = model.writer.undo(&UndoTarget::Latest, &SILENT);
    assert_eq!(model.host.machine().unit.cpus, cpus("0-5"));
}

#[test]
fn before_linux_6_7_a_service_gets_the_recipe() {
    let refusal = Model::new("6.6.30").refusal("4-5");
    assert!(
        refusal.ends_with("restart -- db.service && epyctop pin unit:db_exclusive.slice 4-5 --exclusive"),
        "{refusal}"
    );
}

#[test]
fn a_placement_is_that_of_balance_until_it_is_undone_forgotten_or_pinned_over() {
    let model = Model::new("6.12.0");
    let by_balance = |persist| PinRequest { is_balanced: true, persist, ..PinRequest::default() };
    model.pin("0-3", by_balance(false)).unwrap();
    model.pin("0-1", PinRequest::default()).unwrap();
    assert_eq!(model.balanced(), None);
    model.undo();
    assert_eq!(model.balanced(), Some(("0-3".into(), false)));
    let lasting = model.pin("4-7", by_balance(true)).unwrap().unwrap();
    assert_eq!(model.balanced(), Some(("4-7".into(), true)));
    model.writer.forget(lasting, &SILENT).unwrap();
    model.writer.forget(ChangeId(1), &SILENT).unwrap();
    assert_eq!(model.balanced(), None);
}

#[test]
fn the_cpus_that_balance_left_out_are_listed_with_its_placement() {
    for persist in [false, true] {
        let (model, withheld) = (Model::new("6.12.0"), "6-7".parse().unwrap());
        model.pin("0-3", PinRequest { is_balanced: true, persist, withheld, ..PinRequest::default() }).unwrap();
        let list: BalancedList = serde_json::from_str(&model.host.get("run/epyctop/changes/balanced")).unwrap();
        assert_eq!(list.cgroups[UNIT_CGROUP].withheld.to_string(), "6-7");
    }
}
