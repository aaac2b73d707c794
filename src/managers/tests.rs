//! Each row's names and commands, and the manual's table.

use super::table::ManagerRow;
use super::*;
use crate::ids::{NodeId, NodeSet};
use crate::sysfs::SysFs;
use crate::testing::{assert_generated, cpus, markdown_table};

const ID: &str = "3f4e8a1b2c9d77aa";
const UID: &str = "11111111-2222-4333-8444-555555555555";
const USER: &str = "/user.slice/user-1000.slice/user@1000.service";
const AS_USER: &str = "runuser -u alice -- env -C / XDG_RUNTIME_DIR=/run/user/1000";

/// A workload on a host with some files, as root sees it.
struct Example {
    row: &'static ManagerRow,
    workload: Managed,
    is_known: bool,
}

impl Example {
    fn new(manager: Manager, root: &str, files: &[(&str, &str)]) -> Self {
        Self::seen_by(0, manager, root, files)
    }

    fn seen_by(uid: u32, manager: Manager, root: &str, files: &[(&str, &str)]) -> Self {
        let (row, root) = (manager.row().unwrap(), root.replace("UID", UID).replace("ID", ID));
        let id = (row.recognise)(&CgroupName::on_path(&root, &format!("{root}/payload"))).unwrap();
        let pod = (manager == Manager::Kubernetes)
            .then(|| PodNames { containers: [("aa".into(), None), ("bb".into(), None)].into(), namespace: None });
        let name = (row.default_name)(&id).into();
        let mut workload = Managed { root: root.into(), id: id.into(), name, pod, ..Managed::default() };
        let passwd = [("etc/passwd", "alice:x:1000:1000::/home/alice:/bin/sh")];
        let expand = |text: &str| text.replace("UID", UID).replace("ID", ID);
        let sysfs = SysFs::of(files.iter().chain(&passwd).map(|(path, text)| (expand(path), expand(text))));
        let files = ManagerFiles::new(&sysfs, false, uid, &|_| None);
        files.describe_host(&mut workload);
        Self { is_known: (row.look_up)(&files, &mut workload), row, workload }
    }

    fn pin_with(&self, pin: PinChange) -> String {
        describe((self.row.pin)(&self.workload, &PinChange { cpus: cpus("4-7"), ..pin }))
    }

    fn pin(&self) -> String {
        self.pin_with(PinChange::default())
    }

    fn quota(&self, below: &str) -> String {
        let quota = QuotaChange { below, cpus: 2, period_us: 100_000 };
        (self.row.raise_quota)(&self.workload, &quota).map(describe).unwrap_or_default()
    }
}

/// As a cell of the manual's table.
fn describe(advice: Advice) -> String {
    match (advice.now, advice.lasting) {
        (Some(command), Lasting::Edit(edit)) => format!("`{command}`; to keep it, {edit}"),
        (None, Lasting::Edit(edit)) => edit,
        (_, Lasting::Later { when, command }) => format!("`{command}`, {when}"),
        (command, Lasting::Kept) => format!("`{}`", command.unwrap()),
    }
}

const POD_LOGS: [(&str, &str); 2] =
    [("var/log/pods/shop_web_UID/app/0.log", ""), ("var/log/containers/web_shop_app-bb.log", "")];

#[test]
fn the_manual_has_the_table() {
    let rows = Manager::ALL.iter().zip(Manager::MANUAL).map(|(&manager, entry)| {
        let mut example = Example::new(manager, entry.cgroup, &POD_LOGS);
        if manager != Manager::Slurm && example.row.kind != WorkloadKind::Unit {
            example.workload.name = "web".into();
        }
        example.workload.details.is_own_user = true;
        let pin = PinChange { cpus: cpus("4-7"), vcpus: vec![0], ..PinChange::default() };
        let advice = (example.row.pin)(&example.workload, &pin);
        let takes_back = advice.takes_back.unwrap_or("no").to_owned();
        let tested = if entry.tested_with.is_empty() { "no" } else { entry.tested_with };
        let title = format!("{} (`{}`)", entry.title, manager.keyword().unwrap());
        let (cgroup, quota) = (format!("`{}`", entry.cgroup), example.quota(""));
        let cells = [title, tested.into(), cgroup, entry.names.into(), describe(advice), quota, takes_back];
        cells.map(|cell| cell.replace(" bb`", " ID`").replace("<cputune>", "`<cputune>`"))
    });
    let headings = [
        "Manager",
        "Commands were run against",
        "Cgroup",
        "Names from",
        "CPU 4-7",
        "A quota of 2 CPUs",
        "Rewrites cpusets",
    ];
    assert_generated("managers.md", "\n## ", &markdown_table(headings, rows));
}

#[test]
fn a_transient_unit_is_told_how_to_start() {
    let unit = Example::new(Manager::Systemd, "/system.slice/a.service", &[("run/systemd/transient/a.service", "")]);
    assert_eq!(unit.pin(), "start it with the property AllowedCPUs=4-7, as systemd-run -p does");
}

#[test]
fn a_users_unit_gets_a_cpuset_only_where_that_is_delegated() {
    let (root, controllers) =
        (format!("{USER}/app.slice/db.service"), format!("sys/fs/cgroup{USER}/cgroup.controllers"));
    let unit = |uid, delegated| Example::seen_by(uid, Manager::UserSystemd, &root, &[(&controllers, delegated)]);
    assert!(unit(0, "cpu memory pids").pin().starts_with("set CPUAffinity=4-7 in db.service"));
    let command = "systemctl --user set-property -- db.service AllowedCPUs=4-7";
    assert_eq!(unit(0, "cpuset cpu").pin(), format!("`{AS_USER} {command}`"));
    assert_eq!(unit(1000, "cpuset cpu").pin(), format!("`{command}`"));
    assert!(
        unit(0, "cpuset").pin_with(PinChange { has_own_masks: true, ..PinChange::default() }).contains("CPUAffinity")
    );
}

#[test]
fn a_unit_inside_an_nspawn_container_is_left_to_that_containers_systemd() {
    let container = Example::new(Manager::Nspawn, "/machine.slice/systemd-nspawn@box.service", &[]);
    assert_eq!(
        container.quota("/payload/system.slice/db.service"),
        "set CPUQuota=200% for db.service inside the container"
    );
    assert_eq!(container.quota("/payload/system.slice/db.service/worker"), "");
}

#[test]
fn docker_is_asked_in_the_way_that_the_container_was_started() {
    let container = |config, flags| {
        let files = [
            ("etc/docker/daemon.json", r#"{"data-root": "/srv/docker/"}"#),
            ("srv/docker/containers/ID/config.v2.json", config),
            ("srv/docker/containers/ID/hostconfig.json", flags),
        ];
        Example::new(Manager::Docker, "/system.slice/docker-ID.scope", &files)
    };
    let plain = r#"{"Name":"/web"}"#;
    assert_eq!(container(plain, r#"{"NanoCpus":5,"CpuQuota":0}"#).quota(""), "`docker update --cpus 2 web`");
    assert_eq!(container(plain, r#"{"CpuQuota":20000}"#).quota(""), "`docker update --cpu-quota 200000 web`");
    let bound = PinChange { memory_nodes: Some(NodeSet::single(NodeId(1))), ..PinChange::default() };
    assert_eq!(container(plain, "{}").pin_with(bound), "`docker update --cpuset-cpus 4-7 --cpuset-mems 1 web`");
    assert!(container(plain, r#"{"AutoRemove":true}"#).pin().ends_with("give docker run --cpuset-cpus 4-7"));
    let of_compose = r#"{"Name":"/web","Config":{"Labels":{"com.docker.compose.service":"web"}}}"#;
    assert!(container(of_compose, "{}").pin().ends_with(r#"set cpuset: "4-7" in its Compose file"#));
}

#[test]
fn containerd_is_asked_in_the_containers_namespace() {
    let config = r#"{"annotations":{"nerdctl/name":"web"}}"#;
    let files = [("run/containerd/io.containerd.runtime.v2.task/shop/ID/config.json", config)];
    assert_eq!(
        Example::new(Manager::Containerd, "/shop/ID", &files).quota(""),
        "`nerdctl -n shop update --cpus 2 web`"
    );
}

#[test]
fn podmans_advice_follows_its_store_and_its_version() {
    let files = [
        ("etc/containers/storage.conf", "[storage]\r\n# graphroot = \"/old\"\r\ngraphroot='/big disk' # moved\r\n"),
        ("big disk/vfs-containers/containers.json", r#"[{"id":"ID","names":["web"]}]"#),
    ];
    let advice = |version| {
        let mut container = Example::new(Manager::Podman, "/machine.slice/libpod-ID.scope", &files);
        container.workload.details.version = version;
        container.quota("/container")
    };
    assert_eq!(advice(Some((5, 1))), "`podman update --cpus 2 web`");
    assert!(advice(Some((5, 0))).starts_with("`podman update --cpus 2 web`; to keep it, create it anew with --cpus 2"));
    assert!(advice(Some((4, 2))).starts_with("create it anew with --cpus 2"));
    assert!(advice(None).contains("unless Podman is 5.1 or later"));
}

#[test]
fn only_its_own_user_reads_the_store_of_a_rootless_container() {
    let files = [(
        "home/alice/.local/share/containers/storage/overlay-containers/containers.json",
        r#"[{"id":"ID","names":["web"]}]"#,
    )];
    let container = |uid| Example::seen_by(uid, Manager::Podman, &format!("{USER}/user.slice/libpod-ID.scope"), &files);
    assert!(container(1000).quota("").starts_with("`podman update --cpus 2 web`"));
    assert!(container(0).quota("").starts_with(&format!("`{AS_USER} podman update --cpus 2 3f4e8a1b2c9d`")));
    assert!(container(0).pin().starts_with("start its program under taskset -c 4-7"));
}

#[test]
fn a_pod_is_resized_within_its_class() {
    let patch = |root| {
        let advice = Example::new(Manager::Kubernetes, root, &POD_LOGS).quota("/bb");
        assert!(advice.starts_with("`kubectl -n shop patch pod web --subresource resize --patch '"), "{advice}");
        advice.split('\'').nth(1).unwrap().to_owned()
    };
    let with = |resources| format!(r#"{{"spec":{{"containers":[{{"name":"app","resources":{{{resources}}}}}]}}}}"#);
    assert_eq!(patch("/kubepods/burstable/podUID"), with(r#""limits":{"cpu":"2"}"#));
    assert_eq!(patch("/kubepods/podUID"), with(r#""limits":{"cpu":"2"},"requests":{"cpu":"2"}"#));
}

#[test]
fn only_kubelets_static_policy_takes_a_cpuset_back() {
    let advice = |state| {
        let files = [POD_LOGS[1], ("var/lib/kubelet/cpu_manager_state", state)];
        let pod = Example::new(Manager::Kubernetes, "/kubepods/podUID", &files);
        (pod.row.pin)(&pod.workload, &PinChange { cpus: cpus("4"), ..PinChange::default() })
    };
    assert!(advice(r#"{"policyName":"static"}"#).takes_back.is_some());
    let Advice { now, takes_back, .. } = advice(r#"{"policyName":"none"}"#);
    assert_eq!((now.as_deref(), takes_back), (Some("crictl update --cpuset-cpus 4 bb"), None));
}

#[test]
fn the_monitors_title_tells_lxc_from_incus_and_lxd() {
    let known = |title| {
        let files = [("sys/fs/cgroup/lxc.monitor.web-1/cgroup.procs", "7\n"), ("proc/7/cmdline", title)];
        let examples =
            [Manager::Lxc, Manager::Incus, Manager::Lxd].map(|it| Example::new(it, "/lxc.payload.web-1", &files));
        Vec::from_iter(examples.iter().filter(|example| example.is_known).map(Example::pin))
    };
    assert_eq!(
        known("[lxc monitor] /srv/lxc web\0\0"),
        [
            "`lxc-cgroup -P /srv/lxc -n web cpuset.cpus 4-7`; to keep it, set lxc.cgroup2.cpuset.cpus = 4-7 in /srv/lxc/web/config"
        ]
    );
    assert_eq!(
        known("[lxc monitor] /var/lib/incus/containers shop_web"),
        ["`incus config set --project shop web limits.cpu=4-7`"]
    );
    assert_eq!(known("[lxc monitor] /var/snap/lxd/common/lxd/containers web"), ["`lxc config set web limits.cpu=4-7`"]);
}

#[test]
fn libvirt_pins_and_frees_each_kind_of_thread() {
    let status =
        "<domstatus><domain><iothreads>1</iothreads><iothreadids><iothread id='3'/></iothreadids></domain></domstatus>";
    let files = [("run/libvirt/qemu/web.xml", status), ("etc/libvirt/qemu/web.xml", "")];
    let [created, defined] =
        [1, 2].map(|count| Example::new(Manager::Libvirt, "/machine/qemu-3-web.libvirt-qemu", &files[..count]));
    assert_eq!(
        created.pin_with(PinChange { vcpus: vec![0], ..PinChange::default() }).split('`').nth(1).unwrap(),
        "virsh emulatorpin web 4-7 --live && virsh iothreadpin web 3 4-7 --live && virsh vcpupin web 0 4-7 --live"
    );
    let one_vcpu = PinChange { vcpus: vec![2], thread: Some("CPU 2/KVM".into()), ..PinChange::default() };
    assert_eq!(defined.pin_with(one_vcpu), "`virsh vcpupin web 2 4-7 --live --config`");
    for (below, kind) in [("/iothread3", "iothread"), ("/vcpu0", "vcpu"), ("/emulator", "emulator"), ("", "global")] {
        assert_eq!(defined.quota(below), format!("`virsh schedinfo web --set {kind}_quota=-1 --live --config`"));
    }
}

#[test]
fn jobs_are_named_without_their_server_or_allocation() {
    let name = |manager, root| Example::new(manager, root, &[]).workload.name.to_string();
    assert_eq!(name(Manager::Pbs, "/pbs_jobs.service/jobid/4711.head"), "4711");
    assert_eq!(name(Manager::Nomad, "/nomad.slice/share.slice/UID.api.scope"), "api");
}
