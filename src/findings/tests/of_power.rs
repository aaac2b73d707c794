//! Test cases for the rules on clocks and idle states.

use super::RuleTest;
use super::test_host::{ALL, TestHost, boot_with, in_a_guest, keep_busy};
use crate::testing::cpus;

fn disable(host: &mut TestHost, state: usize, list: &str) {
    host.tuning.disabled_states.as_mut().unwrap()[state] = cpus(list);
}

fn set_governor(host: &mut TestHost, driver: &str, governor: &str) {
    (host.info.cpufreq_driver, host.tuning.governors) = (Some(driver.into()), [(governor.into(), cpus(ALL))].into());
}

const SET_GOVERNOR: &str = "cpupower frequency-set -g performance";

fn hold_latency(host: &mut TestHost, holder: &str) {
    let holders = [(crate::ids::Pid(812), holder.into())].into();
    host.tuning.latency_limit = Some(crate::sample::LatencyLimit { us: 70, barred: vec!["C2".into()], holders });
}

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "governor",
        setup: |h| {
            set_governor(h, "acpi-cpufreq", "ondemand");
            h.run(&[4], ALL).threads[0].runs_pct = 40;
            h.mhz = 1500;
        },
        fires: ["note", "runs CPU 4 at 1500 of 4000 MHz under 40% load", SET_GOVERNOR],
        variants: &[
            (
                |h| h.tuning.preferences = [("balance_power".into(), cpus(ALL))].into(),
                [
                    "note",
                    "CPU 4",
                    "echo performance | tee /sys/devices/system/cpu/cpu*/cpufreq/energy_performance_preference",
                ],
            ),
            (|h| h.tuning.preferences = [("performance".into(), cpus(ALL))].into(), ["note", "CPU 4", SET_GOVERNOR]),
        ],
        silent_when: &[
            |h| keep_busy(h, "0-1"),
            |h| h.tuning.clock_limits = [(1_500_000, cpus(ALL))].into(),
            |h| h.procs.clear(),
            |h| h.mhz = 3000,
            |h| h.tuning.governors.clear(),
            |h| h.load(95),
            in_a_guest,
        ],
    },
    RuleTest {
        rule: "frequency-capped",
        setup: |h| {
            set_governor(h, "acpi-cpufreq", "powersave");
            h.run(&[4], ALL);
        },
        fires: ["warn", "Load is 100% on CPU 4", SET_GOVERNOR],
        variants: &[
            (
                |h| {
                    set_governor(h, "acpi-cpufreq", "performance");
                    h.tuning.boost = Some(false);
                },
                ["note", "boost is off", "echo 1 > /sys/devices/system/cpu/cpufreq/boost"],
            ),
            (|h| set_governor(h, "amd-pstate", "powersave"), ["warn", "amd-pstate's powersave", SET_GOVERNOR]),
            (
                |h| {
                    set_governor(h, "amd-pstate-epp", "performance");
                    h.tuning.clock_limits = [(2_000_000, cpus("4-5"))].into();
                },
                ["note", "only 2000 of 4000 MHz", "cpupower -c 4-5 frequency-set -u 4000000"],
            ),
        ],
        silent_when: &[|h| set_governor(h, "amd-pstate-epp", "powersave"), |h| h.load(70), in_a_guest],
    },
    RuleTest {
        rule: "cstate-siblings",
        setup: |h| disable(h, 2, "3,5,21"),
        fires: ["warn", "C2 is disabled on CPU 3, but not on SMT sibling 19", "cpupower -c 3,19 idle-set -d 2"],
        variants: &[],
        silent_when: &[|h| disable(h, 2, "3,19"), |h| h.inventory.online = cpus("0-18,20-31")],
    },
    RuleTest {
        rule: "idle-polling",
        setup: |h| h.idle_state = 0,
        fires: ["note", "100% of their time polling", "find /proc/[0-9]*/fd -lname /dev/cpu_dma_latency"],
        variants: &[
            (|h| hold_latency(h, "tuned"), ["note", "bars C2", "tuned-adm profile throughput-performance"]),
            (|h| hold_latency(h, "trader"), ["note", "70 µs, held by trader 812", "ps -o pid,cgroup,args -p 812"]),
            (|h| disable(h, 2, ALL), ["note", "C2 is disabled on all 32", "cpupower idle-set -e 2"]),
            (|h| boot_with(h, "idle=poll"), ["note", "idle=poll", "grep -rn idle=poll /etc/default/grub* /etc/tuned"]),
        ],
        silent_when: &[
            |h| h.tuning.idle_driver = Some("haltpoll".into()),
            |h| {
                boot_with(h, "idle=poll");
                h.inventory.isolated = cpus("2-31");
            },
            |h| h.idle_state = 1,
        ],
    },
];
