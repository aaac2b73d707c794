//! Groups the processes of modelled `/proc` and cgroup trees.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use super::WorkloadScanner;
use crate::ids::{NodeId, Pid, ProcessId};
use crate::sample::{Manager, ModeTimes, Process, Sample, WorkloadSet};
use crate::sysfs::SysFs;
use crate::testing::Sketch;

const ID: &str = "3f4e8a1b2c9d77aa";

struct TestTree {
    root: tempfile::TempDir,
    processes: Vec<Arc<Process>>,
}

impl TestTree {
    fn new(files: &[(&str, &str)]) -> Self {
        let tree = Self { root: tempfile::tempdir().unwrap(), processes: Vec::new() };
        files.iter().for_each(|(path, text)| tree.write(path, text));
        tree
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Pids count from 1, and the first process is the parent of the others.
    fn start(&mut self, name: &str, cgroups: &str, environment: &str) {
        let pid = Pid(self.processes.len() as u32 + 1);
        self.write(&format!("proc/{pid}/cgroup"), cgroups);
        self.write(&format!("proc/{pid}/environ"), environment);
        let id = ProcessId { pid, started: 1 };
        self.processes.push(Arc::new(Process { id, parent: Pid(1), name: name.into(), ..Process::default() }));
    }

    fn scan(&self) -> WorkloadSet {
        let blank = Sample::blank(Arc::default(), Arc::new(Sketch::default().topology()));
        let sample = Sample { processes: self.processes.clone(), ..blank };
        WorkloadScanner::new(&SysFs::at(self.root.path()), false).scan(&sample, &BTreeSet::new())
    }

    fn rows(&self) -> Vec<String> {
        let pids = |pids: &[Pid]| Vec::from_iter(pids.iter().map(Pid::to_string)).join(",");
        self.scan().named.iter().map(|workload| format!("{}: {}", workload.label(), pids(&workload.pids))).collect()
    }
}

#[test]
fn containers_and_pods_get_their_names_from_local_files() {
    let mut tree = TestTree::new(&[
        (&format!("var/lib/docker/containers/{ID}/config.v2.json"), r#"{"Name":"/redis"}"#),
        (
            "var/lib/containers/storage/overlay-containers/containers.json",
            &format!(r#"[{{"id":"{ID}","names":["web"]}}]"#),
        ),
        ("var/log/pods/shop_checkout-7d_1a-2b/app/0.log", ""),
    ]);
    tree.start("sshd", "0::/user.slice/user-0.slice/session-1.scope\n", "");
    tree.start("redis", &format!("0::/system.slice/docker-{ID}.scope\n"), "");
    tree.start("nginx", &format!("0::/machine.slice/libpod-{ID}.scope/container\n"), "");
    tree.start("java", &format!("0::/kubepods/pod1a-2b/{ID}\n"), "");
    tree.start("pause", "0::/kubepods/pod1a-2b/0123456789abcdef\n", "");
    tree.start("etcd", "0::/docker/0123456789abcdef\n", "");
    assert_eq!(
        tree.rows(),
        ["container 0123456789ab: 6", "pod checkout-7d: 4,5", "container web: 3", "container redis: 2"]
    );
}

#[test]
fn ranks_leave_the_unit_of_their_launcher_but_not_their_slurm_job() {
    let mut tree = TestTree::new(&[
        ("sys/fs/cgroup/cgroup.controllers", "cpu"),
        ("sys/fs/cgroup/ssh.service/cpu.stat", "usage_usec 5\n"),
    ]);
    tree.start("mpirun", "0::/ssh.service\n", "");
    tree.start("wrf.exe", "0::/ssh.service\n", "A=1\0OMPI_COMM_WORLD_RANK=1\0");
    tree.start("wrf.exe", "0::/ssh.service\n", "OMPI_COMM_WORLD_RANK=0\0");
    tree.start("lmp", "2:cpuset:/slurm/uid_1/job_47/step_0\n1:name=systemd:/slurmd.service\n", "SLURM_PROCID=3\0");
    assert_eq!(tree.rows(), ["job 47: 4", "ssh.service: 1", "mpi wrf.exe: 2,3"]);
    let named = tree.scan().named;
    assert_eq!([&named[0].ranks, &named[2].ranks], [&[(Pid(4), 3)].into(), &[(Pid(2), 1), (Pid(3), 0)].into()]);
    assert_eq!(named[1].usage, None, "the cgroup's time includes that of the ranks");
}

#[test]
fn independent_cgroups_of_a_unit_are_its_parts_and_no_target_reaches_another() {
    let mut tree = TestTree::new(&[]);
    for path in [
        "farm.service",
        "farm.service/jobs/a",
        "farm.service/jobs/b",
        "udev.service",
        "udev.service/workers",
        "udev.service/.control",
        "containerd.service",
        &format!("containerd.service/kubepods-pod1a.slice:cri-containerd:{ID}"),
        "containerd.service/kubepods-pod1a.slice:cri-containerd:0123456789abcdef",
    ] {
        tree.start("sleep", &format!("0::/system.slice/{path}\n"), "");
    }
    let named = tree.scan().named;
    let rows = Vec::from_iter(named.iter().map(|it| (it.label(), it.target(), it.pids.len(), it.cgroup.is_some())));
    let expected = [
        ("containerd.service", "7", 1, false),
        ("pod 1a", "pod:1a", 2, false),
        ("farm.service", "1", 1, false),
        ("cgroup farm.service/jobs/a", "cgroup:/system.slice/farm.service/jobs/a", 1, true),
        ("cgroup farm.service/jobs/b", "cgroup:/system.slice/farm.service/jobs/b", 1, true),
        ("udev.service", "unit:udev.service", 3, true),
    ];
    assert_eq!(rows, expected.map(|(label, target, pids, is_whole)| (label.into(), target.into(), pids, is_whole)));
    assert_eq!(named[1].pod.as_ref().unwrap().containers.len(), 2);
}

#[test]
fn a_slurm_job_has_its_number_and_not_its_step_daemon() {
    let mut tree = TestTree::new(&[]);
    let step = "0::/system.slice/slurmstepd.scope/sAB3C4D5E6F700/step_0";
    tree.start("slurmstepd", &format!("{step}/slurm\n"), "");
    tree.start("wrf", &format!("{step}/user/task_0\n"), "SLURM_JOB_ID=4711\0");
    assert_eq!(tree.rows(), ["job 4711: 2"]);
}

#[test]
fn the_files_of_a_later_manager_decide_whose_container_it_is() {
    let mut tree = TestTree::new(&[
        ("sys/fs/cgroup/cgroup.controllers", "cpu"),
        ("sys/fs/cgroup/lxc.monitor.web/cgroup.procs", "9"),
        ("proc/9/cmdline", "[lxc monitor] /var/lib/incus/containers web"),
        (&format!("var/lib/docker/containers/{ID}/config.v2.json"), r#"{"Name":"/redis"}"#),
    ]);
    tree.start("init", "0::/lxc.payload.web\n", "");
    tree.start("redis", &format!("0::/own-parent/{ID}\n"), "");
    assert_eq!(Vec::from_iter(tree.scan().named.iter().map(|it| it.manager)), [Manager::Incus, Manager::Docker]);
}

#[test]
fn a_quota_is_found_on_a_guests_vcpu_and_on_a_cgroup_with_any_name() {
    let mut tree = TestTree::new(&[("sys/fs/cgroup/cgroup.controllers", "cpu")]);
    for cgroup in ["machine/qemu-1-web.libvirt-qemu/vcpu0", "night\tjobs "] {
        tree.write(&format!("sys/fs/cgroup/{cgroup}/cpu.max"), "5000 100000");
        tree.write(&format!("sys/fs/cgroup/{cgroup}/cpu.stat"), "nr_periods 9\nnr_throttled 9");
    }
    tree.start("qemu", "0::/machine/qemu-1-web.libvirt-qemu/emulator\n", "");
    tree.start("yes", "0::/night\tjobs \n", "");
    let paths = Vec::from_iter(tree.scan().quotas.iter().map(|quota| quota.path.to_string()));
    assert_eq!(paths, ["/machine/qemu-1-web.libvirt-qemu/vcpu0", "/night%09jobs%20"]);
}

#[test]
fn both_versions_of_cgroups_give_the_same_figures() {
    let pages = |bytes: u64| bytes / procfs::page_size();
    let mut v2 = TestTree::new(&[
        ("sys/fs/cgroup/cgroup.controllers", "cpu memory"),
        (
            "sys/fs/cgroup/db/cpu.stat",
            "usage_usec 7000\nuser_usec 50000\nsystem_usec 20000\nnr_periods 147\nnr_throttled 144\nthrottled_usec 800\n",
        ),
        ("sys/fs/cgroup/db/cpu.max", "20000 100000\n"),
        ("sys/fs/cgroup/db/cpu.pressure", "some avg10=1.00 avg60=0.00 avg300=0.00 total=90\nfull total=2\n"),
        (
            "sys/fs/cgroup/db/memory.numa_stat",
            "anon N0=65536 N3=0\nanon_thp N0=9 N3=9\nshmem N0=0 N3=1048576\n\
             workingset_refault_anon N0=1 N3=2\nworkingset_refault_file N0=30 N3=0\n",
        ),
        ("sys/fs/cgroup/db/io.pressure", "some avg10=1.00 total=31\nfull total=2\n"),
    ]);
    v2.start("db", "0::/db\n", "");
    let mut v1 = TestTree::new(&[
        ("sys/fs/cgroup/cpuacct/db/cpuacct.usage", "7000000\n"),
        ("sys/fs/cgroup/cpu/db/cpu.stat", "nr_periods 147\nnr_throttled 144\nthrottled_time 800000\n"),
        ("sys/fs/cgroup/cpuacct/db/cpuacct.stat", "user 5\nsystem 2\n"),
        ("sys/fs/cgroup/unified/db/io.pressure", "some avg10=1.00 total=31\nfull total=2\n"),
        ("sys/fs/cgroup/cpu/db/cpu.cfs_quota_us", "20000\n"),
        ("sys/fs/cgroup/cpu/db/cpu.cfs_period_us", "100000\n"),
        ("sys/fs/cgroup/unified/db/cpu.pressure", "some avg10=1.00 avg60=0.00 avg300=0.00 total=90\n"),
        (
            "sys/fs/cgroup/memory/db/memory.stat",
            "total_rss 65536\ntotal_shmem 1048576\ntotal_rss_huge 18\ntotal_workingset_refault_file 33\n",
        ),
        (
            "sys/fs/cgroup/memory/db/memory.numa_stat",
            &format!("hierarchical_anon=1 N0={} N3={}\n", pages(65536), pages(1 << 20)),
        ),
    ]);
    v1.start("db", "3:memory:/db\n2:cpu,cpuacct:/db\n", "");
    for set in [v2.scan(), v1.scan()] {
        let (usage, memory, quota) =
            (set.named[0].usage.unwrap(), set.named[0].memory.as_ref().unwrap(), &set.quotas[0]);
        assert_eq!((usage.cpu_us, usage.wait_us), (7000, Some(90)));
        assert_eq!((&memory.own, memory.shared_bytes), (&[(NodeId(0), 65536), (NodeId(3), 1 << 20)].into(), 1 << 20));
        assert_eq!((quota.cpus(), quota.periods, quota.throttled_periods), (0.2, 147, 144));
        assert_eq!((quota.throttled_us, usage.io_stall_us, usage.memory_stall_us), (Some(800), Some(31), None));
        assert_eq!(usage.modes, Some(ModeTimes { user_ms: 50, system_ms: 20 }));
        assert_eq!((memory.thp_bytes, memory.refaults.unwrap().pages), (Some(18), 33));
    }
}

#[test]
fn a_workloads_wait_keeps_that_of_a_process_that_has_ended() {
    let mut tree = TestTree::new(&[]);
    (0..2).for_each(|_| tree.start("db", "0::/db\n", ""));
    let mut scanner = WorkloadScanner::new(&SysFs::at(tree.root.path()), false);
    let blank = Sample::blank(Arc::default(), Arc::new(Sketch::default().topology()));
    let mut total_after = |waits: &[u64]| {
        let waiting =
            |(process, &ms): (&Arc<Process>, &u64)| Arc::new(Process { wait_ms: Some(ms), ..(**process).clone() });
        let sample = Sample { processes: tree.processes.iter().zip(waits).map(waiting).collect(), ..blank.clone() };
        scanner.scan(&sample, &BTreeSet::new()).named[0].wait.unwrap().ms
    };
    assert_eq!([&[0, 0][..], &[100, 400], &[100, 400], &[150]].map(&mut total_after), [0, 500, 500, 550]);
}
