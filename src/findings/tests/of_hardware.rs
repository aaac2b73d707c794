//! Test cases for the rules on DIMMs and PCIe links.

use super::RuleTest;
use super::test_host::{TestHost, in_a_guest};
use crate::sample::{LinkMode, PciDevice, PciLink};

const LIST_SPEEDS: &str = "dmidecode --type 17 | grep -E 'Locator|Speed'";
const READ_LOG: &str = "journalctl -k | grep -E 'EDAC|Hardware Error'";
const SHOW_LINK: &str = "lspci -vv -s 0000:c1:00.0 | grep Lnk";
const GPU_CLASS: u16 = 0x0302;

fn set_speeds(host: &mut TestHost, mts: u32, rated_mts: u32) {
    host.platform.slots.iter_mut().for_each(|slot| (slot.mts, slot.rated_mts) = (Some(mts), Some(rated_mts)));
}

fn set_link(host: &mut TestHost, mts: u32, width: u32) {
    host.devices[0].links[0].current = LinkMode { mts, width };
}

fn add_second_port(host: &mut TestHost) {
    let link = PciLink { address: "0000:c1:00.1".into(), ..host.devices[0].links[0].clone() };
    host.devices.push(PciDevice { address: link.address.clone(), links: vec![link], ..host.devices[0].clone() });
}

pub const RULE_TESTS: &[RuleTest] = &[
    RuleTest {
        rule: "slow-dimms",
        setup: |h| set_speeds(h, 2666, 3200),
        fires: ["note", "16 of 16 DIMMs run at 2666 MT/s, although they and the processor support 3200", LIST_SPEEDS],
        variants: &[(
            |h| h.platform.slots[1].locator = "P1-DIMMA2".into(),
            ["note", "Two DIMMs in one channel", LIST_SPEEDS],
        )],
        // Milan's limit is 3200.
        silent_when: &[|h| set_speeds(h, 2666, 2667), |h| set_speeds(h, 3200, 3600), in_a_guest],
    },
    RuleTest {
        rule: "ecc-errors",
        setup: |h| h.platform.ranks[0].corrected = Some(12),
        fires: ["note", "12 corrected errors on mc#1csrow#0channel#3", READ_LOG],
        variants: &[(|h| h.platform.ranks[0].uncorrected = Some(1), ["note", "1 uncorrected error and 12", READ_LOG])],
        silent_when: &[|h| h.platform.ranks[0].corrected = Some(0)],
    },
    RuleTest {
        rule: "pcie-degraded",
        setup: |h| set_link(h, 16_000, 8),
        fires: ["note", "eth0 runs at Gen4 x8, although both of its ends support Gen4 x16", SHOW_LINK],
        variants: &[
            (|h| set_link(h, 8000, 16), ["note", "runs at Gen3 x16", SHOW_LINK]),
            (|h| h.devices[0].class = GPU_CLASS, ["note", "runs at Gen4 x8", SHOW_LINK]),
            (add_second_port, ["note", "runs at Gen4 x8", SHOW_LINK]),
        ],
        silent_when: &[
            |h| h.devices[0].links[0].slot = Some(LinkMode { mts: 32_000, width: 8 }),
            |h| {
                h.devices[0].class = GPU_CLASS;
                set_link(h, 2500, 16);
            },
            in_a_guest,
        ],
    },
];
