//! The event codes of each generation. A processor that is not listed gets no figure.
//!
//! "perf" is the kernel's `tools/perf/pmu-events/arch/x86/amdzenN`, and "likwid" is likwid's `perfmon_zen_events.txt`.

use crate::collect::access::SourceError;
use crate::collect::reader::ReadContext;
use crate::sample::Counter::{self, *};
use crate::topology::{Generation, Processor};

/// The events of neighbouring channels or links are this far apart.
const PORT_STEP: u64 = 0x40;

/// One event, or the same event of several channels or links.
#[derive(Clone, Copy)]
pub struct EventRow {
    event: u64,
    ports: u64,
    /// Its other fields, by their names in the PMU's format.
    fields: &'static [(&'static str, u64)],
    /// What each count adds to each of these counters.
    pub weight: u64,
    pub counters: &'static [Counter],
}

impl EventRow {
    /// The fields of each of its events.
    pub fn terms(self) -> impl Iterator<Item = Vec<(&'static str, u64)>> {
        (0..self.ports).map(move |port| [&[("event", self.event + port * PORT_STEP)], self.fields].concat())
    }
}

/// The events that give one kind of figure.
#[derive(Clone, Copy)]
pub struct EventSet {
    /// A name that ends in `_` stands for all PMUs whose names start with it.
    pub pmu: &'static str,
    /// The size of a group, which is the number of the unit's hardware counters.
    pub group_size: usize,
    pub rows: &'static [EventRow],
    /// Its source calls it approximate, or two sources disagree.
    pub is_estimate: bool,
    /// Each die has a unit of its own, so a socket's figure needs a reader on every die.
    pub is_per_die: bool,
}

pub struct GenerationEvents {
    pub l3: EventSet,
    /// In order of preference.
    pub dram: &'static [EventSet],
    pub xgmi: Option<EventSet>,
    /// The local fills, and then the remote ones.
    pub fills: EventSet,
    /// perf: total_dispatch_slots. None before Zen 4, which has no events for slots.
    pub slots_per_cycle: Option<u32>,
}

const fn row(
    event: u64,
    ports: u64,
    fields: &'static [(&str, u64)],
    weight: u64,
    counters: &'static [Counter],
) -> EventRow {
    EventRow { event, ports, fields, weight, counters }
}

const fn set(pmu: &'static str, group_size: usize, rows: &'static [EventRow]) -> EventSet {
    EventSet { pmu, group_size, rows, is_estimate: false, is_per_die: false }
}

const fn estimate(set: EventSet) -> EventSet {
    EventSet { is_estimate: true, ..set }
}

const fn per_die(set: EventSet) -> EventSet {
    EventSet { is_per_die: true, ..set }
}

const READS: &[Counter] = &[DramBytes, DramReadBytes];
const WRITES: &[Counter] = &[DramBytes, DramWriteBytes];
const REMOTE: &[Counter] = &[DramFills, RemoteFills];
/// perf: cache.json of each generation. For Zen 1 and 2, likwid uses other events.
const L3_ACCESSES: EventRow = row(0x04, 1, &[("umask", 0xff)], 1, &[L3Accesses]);
const L3_MISSES: EventRow = row(0x04, 1, &[("umask", 0x01)], 1, &[L3Misses]);
/// perf: xi_sys_fill_latency.
const L3_MISS_CYCLES: EventRow = row(0x90, 1, &[("umask", 0)], 16, &[L3MissCycles]);
/// perf: l3_xi_sampled_latency.all of Zen 4 to 6. Zen 5's file and Intel's PerfSpect give the unit as 10 ns.
const SAMPLED: &[(&str, u64)] =
    &[("umask", 0x3f), ("enallcores", 1), ("enallslices", 1), ("sliceid", 3), ("threadmask", 3)];
/// perf: umc_cas_cmd.rd and umc_cas_cmd.wr.
const UMC: EventSet =
    set("amd_umc_", 4, &[row(0x0a, 1, &[("rdwrmask", 1)], 64, READS), row(0x0a, 1, &[("rdwrmask", 2)], 64, WRITES)]);

#[rustfmt::skip]
const NAPLES: GenerationEvents = GenerationEvents {
    // perf: xi_ccx_sdp_req1.all_l3_miss_req_typs.
    l3: estimate(set("amd_l3", 6, &[
        L3_ACCESSES, L3_MISSES, L3_MISS_CYCLES, row(0x9a, 1, &[("umask", 0x3f)], 1, &[L3TimedMisses]),
    ])),
    // perf: dram_channel_data_controller_N. Each of the four dies has a fabric and two channels.
    dram: &[per_die(estimate(set("amd_df", 4, &[row(0x07, 2, &[("umask", 0x38)], 64, &[DramBytes])])))],
    slots_per_cycle: None,
    // perf and likwid disagree on its links.
    xgmi: None,
    // likwid: DATA_CACHE_REFILLS. They are demand fills only, and "remote" means another die.
    fills: estimate(set("cpu", 6, &[
        row(0x43, 1, &[("umask", 0x08)], 1, &[DramFills]), row(0x43, 1, &[("umask", 0x40)], 1, REMOTE),
    ])),
};

#[rustfmt::skip]
const ROME: GenerationEvents = GenerationEvents {
    // perf: dram_channel_data_controller_N and remote_outbound_data_controller_N, which it calls approximate.
    dram: &[estimate(set("amd_df", 4, &[row(0x07, 8, &[("umask", 0x38)], 64, &[DramBytes])]))],
    xgmi: Some(estimate(set("amd_df", 4, &[row(0x7c7, 4, &[("umask", 0x02)], 32, &[XgmiBytes])]))),
    ..NAPLES
};

#[rustfmt::skip]
const MILAN: GenerationEvents = GenerationEvents {
    // perf: xi_ccx_sdp_req1.
    l3: set("amd_l3", 6, &[
        L3_ACCESSES, L3_MISSES, L3_MISS_CYCLES, row(0x9a, 1, &[("umask", 0xff)], 1, &[L3TimedMisses]),
    ]),
    // perf: ls_any_fills_from_sys.mem_io_local and mem_io_remote.
    fills: set("cpu", 6, &[
        row(0x44, 1, &[("umask", 0x08)], 1, &[DramFills]), row(0x44, 1, &[("umask", 0x40)], 1, REMOTE),
    ]),
    ..ROME
};

#[rustfmt::skip]
const GENOA: GenerationEvents = GenerationEvents {
    slots_per_cycle: Some(6),
    l3: set("amd_l3", 6, &[
        L3_ACCESSES, L3_MISSES, row(0xac, 1, SAMPLED, 10, &[L3MissTime]), row(0xad, 1, SAMPLED, 1, &[L3TimedMisses]),
    ]),
    // perf: local_processor_read_data_beats_csN, and its remote and write forms.
    dram: &[UMC, set("amd_df", 16, &[
        row(0x1f, 12, &[("umask", 0x7fe)], 64, READS), row(0x1f, 12, &[("umask", 0xbfe)], 64, READS),
        row(0x1f, 12, &[("umask", 0x7ff)], 64, WRITES), row(0x1f, 12, &[("umask", 0xbff)], 64, WRITES),
    ])],
    // perf: local_socket_outbound_data_beats_linkN.
    xgmi: Some(set("amd_df", 16, &[row(0xb5f, 8, &[("umask", 0xf3e)], 64, &[XgmiBytes])])),
    // perf: ls_any_fills_from_sys.dram_io_near, and dram_io_far with alternate_memories, which is CXL.
    fills: set("cpu", 6, &[
        row(0x44, 1, &[("umask", 0x08)], 1, &[DramFills]), row(0x44, 1, &[("umask", 0x40 | 0x80)], 1, REMOTE),
    ]),
};

#[rustfmt::skip]
const TURIN: GenerationEvents = GenerationEvents {
    slots_per_cycle: Some(8),
    // perf: local_or_remote_socket_read_data_beats_dram_N, and its write form.
    dram: &[UMC, set("amd_df", 16, &[
        row(0x1f, 12, &[("umask", 0xffe)], 64, READS), row(0x1f, 12, &[("umask", 0xfff)], 64, WRITES),
    ])],
    // perf: local_socket_outbound_data_beats_link_N.
    xgmi: Some(set("amd_df", 16, &[row(0xd5f, 6, &[("umask", 0xf3e)], 64, &[XgmiBytes])])),
    ..GENOA
};

/// perf gives it the L3, memory-controller and fill events of Zen 5, and none of the fabric.
const ZEN_6: GenerationEvents = GenerationEvents { dram: &[UMC], xgmi: None, ..TURIN };

impl GenerationEvents {
    pub fn for_host(context: &ReadContext<'_>) -> Result<&'static Self, SourceError> {
        let processor = context.topology.processor();
        Self::of(processor).ok_or_else(|| {
            if processor.is_amd() {
                SourceError::new("the events of this processor are not known", None)
            } else {
                context.not_supported("EPYC counters")
            }
        })
    }

    fn of(processor: &Processor) -> Option<&'static Self> {
        if !processor.is_amd() {
            return None;
        }
        match (processor.family, processor.model) {
            (0x17, 0x00..=0x0f) => Some(&NAPLES),
            (0x17, 0x30..=0x3f) => Some(&ROME),
            (0x19, 0x00..=0x0f) => Some(&MILAN),
            (0x19, 0x10..=0x1f | 0xa0..=0xaf) => Some(&GENOA),
            (0x1a, 0x00..=0x1f) => Some(&TURIN),
            // The kernel's ranges for Zen 6 hold Ryzens too.
            _ if Generation::of_server(processor).is_some_and(Generation::is_zen_6) => Some(&ZEN_6),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sketch;

    #[test]
    fn only_the_listed_server_processors_have_events() {
        let first_link = |family, model| {
            let topology = Sketch { family, model, ..Sketch::default() }.topology();
            GenerationEvents::of(topology.processor()).map(|events| events.xgmi.map(|set| set.rows[0].event))
        };
        let known = [(0x17, 0x01), (0x17, 0x31), (0x19, 0x01), (0x19, 0x11), (0x19, 0xa0), (0x1a, 0x02), (0x1a, 0x11)];
        let links = [None, Some(0x7c7), Some(0x7c7), Some(0xb5f), Some(0xb5f), Some(0xd5f), Some(0xd5f)];
        assert_eq!(known.map(|(family, model)| first_link(family, model)), links.map(Some));
        assert_eq!(first_link(0x1a, 0x50), Some(None));
        // Three Ryzens.
        for (family, model) in [(0x1a, 0x44), (0x19, 0x61), (0x17, 0x71)] {
            assert_eq!(first_link(family, model), None);
        }
    }
}
