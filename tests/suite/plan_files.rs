//! `plan vm` loses no file and no password.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::support::{assert_error, epyctop, machine, skip, stdout};

const CONF: &str = "cores: 4\nmemory: 4096\nname: web\nscsi0: local-lvm:vm-104-disk-0,size=32G\n";

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

/// Runs a script in the folder, where `epyctop` plans for a modelled machine. Returns its status and its stderr.
fn shell(folder: &Path, script: &str) -> (i32, String) {
    let script = format!("epyctop() {{ \"$BINARY\" --sysroot \"$MACHINE\" \"$@\"; }}\n{script}");
    let variables = [("BINARY", env!("CARGO_BIN_EXE_epyctop")), ("MACHINE", &machine("9555-cxl-nosmt"))];
    let output = Command::new("sh").args(["-c", &script]).envs(variables).current_dir(folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_output_may_be_the_input_and_keeps_its_mode_and_its_link() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("104.conf"), folder.path().join("link"));
    fs::write(&file, CONF).and_then(|()| fs::set_permissions(&file, Permissions::from_mode(0o640))).unwrap();
    symlink("104.conf", &link).unwrap();
    let printed = stdout(&["--sysroot", &machine("9555-cxl-nosmt"), "plan", "vm", "--into", file.to_str().unwrap()]);
    let (status, messages) = shell(folder.path(), "epyctop plan vm --into 104.conf --output link >&2");
    assert!(status == 0 && messages.contains("added affinity: ") && !messages.contains("scsi0"), "{messages}");
    assert_eq!((fs::read_to_string(&file).unwrap(), mode(&file), link.is_symlink()), (printed, 0o640, true));
    assert_eq!(shell(folder.path(), "umask 0; epyctop plan vm --into 104.conf --output new").0, 0);
    assert_eq!((mode(folder.path().join("new")), fs::read_dir(&folder).unwrap().count()), (0o600, 3));
    assert_eq!(shell(folder.path(), "echo first >log; epyctop plan vm --into new --output /dev/stdout >>log").0, 0);
    assert!(fs::read_to_string(folder.path().join("log")).unwrap().starts_with("first\naffinity: "));
}

#[test]
fn what_fails_or_is_mistyped_leaves_the_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("104.conf");
    fs::write(&file, CONF).and_then(|()| fs::write(folder.path().join("105.conf"), CONF)).unwrap();
    for (script, words) in [
        ("epyctop plan vm --into 104.conf --output 104.conf --vcpus 9999", "cannot fit"),
        ("trap '' XFSZ; ulimit -f 0; epyctop plan vm --into 104.conf --output 104.conf", "it was not changed"),
        ("epyctop plan vm --into 104.conf >>104.conf", "redirected into this same file"),
        ("epyctop plan vm --into - <104.conf >>104.conf", "redirected into this same file"),
        ("epyctop plan vm --into 105.conf --output 104.conf", "holds another guest, web"),
        ("echo 'name: db' | epyctop plan vm --into - --output 104.conf", "holds another guest, web"),
        ("epyctop plan vm --vcpus 2 --memory 1G --format proxmox --output 104.conf", "holds a guest's configuration"),
        ("epyctop plan vm --into 104.conf --output missing/104.conf", "cannot create a file in its folder"),
    ] {
        let (status, message) = shell(folder.path(), script);
        assert!(status == 2 && message.contains(words) && message.lines().count() == 1, "{script}: {message}");
        assert_eq!(
            (&*fs::read_to_string(&file).unwrap(), fs::read_dir(&folder).unwrap().count()),
            (CONF, 2),
            "{script}"
        );
    }
    assert!(shell(folder.path(), "epyctop plan vm --into 104.conf >104.conf").1.contains("the shell has emptied it"));
}

#[test]
fn a_new_domain_replaces_an_earlier_plan_but_not_one_with_a_disk() {
    let (file, host) = (tempfile::NamedTempFile::new().unwrap(), machine("9555-cxl-nosmt"));
    let plan = |vcpus| ["--sysroot", &host, "plan", "vm", vcpus, "--memory=1G", "-o", file.path().to_str().unwrap()];
    assert_eq!([stdout(&plan("--vcpus=2")), stdout(&plan("--vcpus=4"))], ["", ""]);
    let domain = fs::read_to_string(&file).unwrap();
    assert_eq!(domain.matches("<vcpupin").count(), 4);
    fs::write(&file, domain.replace("<devices>", "<devices><disk/>")).unwrap();
    assert_error(&plan("--vcpus=2"), "give it to --into as well");
}

/// libvirt's test driver leaves passwords out of a dump as its QEMU driver does. The lab runs the recipe with that.
#[test]
fn the_manuals_recipe_keeps_a_vnc_password() {
    if Command::new("virsh").arg("--version").output().is_err() {
        return skip("it needs libvirt-clients");
    }
    let folder = tempfile::tempdir().unwrap();
    let domain = "<domain type='test'><name>web</name><uuid>11111111-2222-4333-8444-555555555555</uuid>
                  <memory unit='GiB'>4</memory><vcpu>4</vcpu><os><type>hvm</type></os>
                  <devices><graphics type='vnc' port='5901' passwd='s3cret'/></devices></domain>";
    fs::write(folder.path().join("node.xml"), format!("<node>{domain}</node>")).unwrap();
    let recipe =
        include_str!("../../docs/plan-a-guest.md").lines().find(|line| line.starts_with("virsh dumpxml")).unwrap();
    let run =
        |script: &str| shell(folder.path(), &format!("export LIBVIRT_DEFAULT_URI=test://$PWD/node.xml\n{script}"));
    let (status, messages) =
        run(&format!("{recipe}\nvirsh 'destroy web; define web.xml; dumpxml --security-info web' >after"));
    assert!(status == 0 && !messages.contains("password") && !messages.contains("s3cret"), "{messages}");
    let after = fs::read_to_string(folder.path().join("after")).unwrap();
    assert!(after.contains("passwd='s3cret'") && after.contains("<vcpupin"), "{after}");
    assert_eq!(mode(folder.path().join("web.xml")), 0o600);

    assert!(run("virsh dumpxml web | epyctop plan vm --into -").1.contains("its console has no password"));
    let public = File::create(folder.path().join("public")).unwrap();
    public.set_permissions(Permissions::from_mode(0o644)).unwrap();
    assert!(run("epyctop plan vm --into web.xml >public").1.contains("others may read its file"));
}

#[test]
fn the_script_for_proxmox_keeps_the_guests_hook_and_its_cpu_type() {
    let run = |memory: &str, config: &str| {
        let folder = tempfile::tempdir().unwrap();
        let flags = ["--vcpus=8", "--memory", memory, "--format=proxmox", "--name=104"];
        let plan = epyctop(&["--sysroot", &machine("2x9755"), "plan", "vm"]).args(flags).output().unwrap();
        fs::write(folder.path().join("config"), config).unwrap();
        let qm = "qm() { if [ $1 = config ]; then cat config; else echo qm \"$@\" >&2; fi; }";
        shell(folder.path(), &format!("{qm}\n{}", String::from_utf8(plan.stdout).unwrap().replace("/var/lib/vz", "vz")))
    };
    let (status, calls) = run("4G", "cpu: EPYC-Rome\nhookscript: local:snippets/gpu.sh\n");
    assert!(status == 0 && calls.contains("--affinity") && calls.contains("has a hook script already"), "{calls}");
    assert!(!["--hookscript", "--cpu", "--balloon"].iter().any(|flag| calls.contains(flag)), "{calls}");
    for (config, cpu) in [("cpu: EPYC,flags=+aes", "EPYC,flags=+aes,phys-bits=host"), ("", "kvm64,phys-bits=host")] {
        let (_, calls) = run("1000G", config);
        assert!(calls.contains(&format!("--cpu {cpu} ")) && calls.contains("--hookscript"), "{calls}");
    }
    for config in ["hotplug: disk,memory", "args: -cpu host -smp 4"] {
        let (status, calls) = run("4G", config);
        assert!(status == 1 && !calls.contains("qm set") && calls.contains("--into"), "{calls}");
    }
}
