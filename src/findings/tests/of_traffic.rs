//! Test cases for the rules on memory traffic and limits.

use super::RuleTest;
use super::test_host::{ALL, TestHost};

const PIN_TO_PAGES: &str = "epyctop pin 100 node:1";
const SHOW_CCDS: &str = "epyctop --snapshot --depth ccd";

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "bandwidth-saturated",
        setup: |h| {
            h.run(&[0, 1], ALL);
            h.dram_gb_per_second = [160, 10];
        },
        fires: [
            "note",
            "Socket 0 moves 160 GB/s, which is 80% of its memory's peak of 200. The busiest there is db 100",
            "epyctop run all --per ccx -- COMMAND",
        ],
        variants: &[(
            |h| h.dram_gb_per_second[1] = 120,
            ["note", "Socket 0", "epyctop run socket:0 --no-smt --per ccx -- COMMAND"],
        )],
        silent_when: &[|h| h.dram_gb_per_second = [130, 130]],
    },
    RuleTest {
        rule: "remote-traffic",
        setup: |h| h.run(&[8, 9], ALL).remote_fills_pct = Some(75),
        fires: ["note", "node 1 get 75% of their fills", "epyctop --snapshot --counters all --pid 100"],
        variants: &[],
        silent_when: &[
            |h| h.procs[0].remote_fills_pct = Some(50),
            |h| h.load(20),
            |h| h.inventory.nodes[1].has_memory = false,
            TestHost::one_node,
        ],
    },
    RuleTest {
        rule: "remote-memory",
        setup: |h| {
            let process = h.run(&[0, 1], "0-3");
            (process.pages, process.remote_fills_pct) = (vec![(1, 400)], Some(3));
        },
        fires: ["note", "It rarely uses those pages: 3% of its fills are remote", PIN_TO_PAGES],
        variants: &[
            (|h| h.procs[0].remote_fills_pct = Some(25), ["warn", "is on node 1.", PIN_TO_PAGES]),
            // Half of each CPU's fills could be another process's.
            (|h| h.load(60), ["warn", "is on node 1.", PIN_TO_PAGES]),
            (
                |h| {
                    h.load(60);
                    h.procs[0].counts_fills = true;
                },
                ["note", "3% of its fills", PIN_TO_PAGES],
            ),
        ],
        silent_when: &[],
    },
    RuleTest {
        rule: "power-limited",
        setup: |h| h.limits[1].cause_bits = Some(0b1100),
        fires: ["note", "Socket 1 is held to 2500 MHz by TDC and PPT, and draws 200 of 400 W", SHOW_CCDS],
        variants: &[(
            |h| (h.limits[1].cause_bits, h.limits[1].milliwatts) = (None, Some(396_000)),
            ["note", "is at its power limit, and draws 396 of 400 W", SHOW_CCDS],
        )],
        silent_when: &[|h| h.limits[1].cause_bits = None, |h| h.limits[1].cause_bits = Some(0b1_0001)],
    },
    RuleTest {
        rule: "thermal-limited",
        setup: |h| h.limits[0].cause_bits = Some(0b1),
        fires: ["warn", "Socket 0 is held to 2500 MHz by cHTC", "ipmitool sdr elist"],
        variants: &[(
            |h| (h.limits[0].cause_bits, h.limits[0].is_prochot) = (None, Some(true)),
            ["warn", "by PROCHOT", "ipmitool sdr elist"],
        )],
        silent_when: &[|h| h.limits[0].cause_bits = Some(0b1000)],
    },
];
