//! Test cases for the rules on the kernel and the hypervisor.

use super::RuleTest;
use super::test_host::{ALL, TestHost, boot_with, in_a_guest};
use crate::testing::cpus;

const PLAN_ON_HOST: &str = "epyctop plan vm --vcpus 32 --memory 192G  # on the host";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "mitigations-off",
        setup: |h| boot_with(h, "mitigations=off"),
        fires: ["note", "booted with mitigations=off", "grep . /sys/devices/system/cpu/vulnerabilities/*"],
        variants: &[],
        silent_when: &[|h| boot_with(h, "mitigations=auto,nosmt")],
    },
    RuleTest {
        rule: "old-kernel",
        setup: |h| h.info.kernel = Some("5.4.0-150-generic".into()),
        fires: ["note", "5.4.0-150-generic is older than 5.18, and a node has 2 L3s", "epyctop run ccx:0 -- COMMAND"],
        variants: &[],
        silent_when: &[
            |h| h.info.kernel = Some("5.14.21-150400.24.63-default".into()),
            |h| h.info.kernel = Some("5.18.0".into()),
            TestHost::one_node,
            |h| h.inventory.nodes.iter_mut().for_each(|node| node.cpus = &node.cpus & &cpus("0-3,8-11")),
        ],
    },
    RuleTest {
        rule: "guest-topology",
        setup: |h| h.flags(&["hypervisor"]),
        fires: ["note", "32 CPUs sees no topoext", PLAN_ON_HOST],
        variants: &[(
            // A Naples has four cores to an L3.
            |h| {
                in_a_guest(h);
                h.inventory.processor.family = 0x17;
                h.inventory.cpus.iter_mut().for_each(|cpu| cpu.l3 = cpu.package);
            },
            ["note", "an L3 shared by 16 CPUs (this model has at most 8)", PLAN_ON_HOST],
        )],
        silent_when: &[|h| h.flags(&[]), in_a_guest],
    },
    RuleTest {
        rule: "haltpoll",
        setup: |h| {
            in_a_guest(h);
            h.run(&[0], ALL);
            h.tuning.kvm_steal_permille = Some(0);
        },
        fires: ["note", "its idle driver is none", "modprobe cpuidle-haltpoll force=Y"],
        variants: &[],
        silent_when: &[
            |h| h.tuning.kvm_steal_permille = Some(20),
            |h| boot_with(h, "idle=halt"),
            |h| h.tuning.idle_driver = Some("haltpoll".into()),
            |h| h.procs.clear(),
        ],
    },
];
