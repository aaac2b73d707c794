//! A named event of a PMU, as sysfs describes it. perf-event2's own parser cannot read AMD's split fields.

use crate::ids::IdSet;
use crate::sys::perf::PerfEvent;
use crate::sysfs::{SysFs, parse_number};

pub const PMU_DIR: &str = "sys/bus/event_source/devices";

impl PerfEvent {
    /// The kernel lists only the events that work on this processor.
    pub fn find(sysfs: &SysFs, pmu: &str, name: &str) -> Option<Self> {
        let folder = format!("{PMU_DIR}/{pmu}");
        let text = sysfs.text(&format!("{folder}/events/{name}"))?;
        let terms = text.split(',').map(|term| {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            Some((field, parse_number(value)?))
        });
        let scale = sysfs.parse(&format!("{folder}/events/{name}.scale")).unwrap_or(1.0);
        Some(Self { scale, ..Self::encode(sysfs, pmu, &terms.collect::<Option<Vec<_>>>()?)? })
    }

    /// None if the kernel's format lacks one of the fields, or has too few bits for its value.
    pub fn encode(sysfs: &SysFs, pmu: &str, terms: &[(&str, u64)]) -> Option<Self> {
        let mut config = 0;
        for (field, value) in terms {
            config |= deposit(*value, &sysfs.text(&format!("{PMU_DIR}/{pmu}/format/{field}"))?)?;
        }
        Some(Self { pmu_type: sysfs.parse(&format!("{PMU_DIR}/{pmu}/type"))?, config, scale: 1.0, is_pinned: false })
    }
}

/// Spreads a value over the bits that a format such as `config:0-7,32-35` names.
fn deposit(value: u64, format: &str) -> Option<u64> {
    let bits: IdSet<u32> = format.strip_prefix("config:")?.parse().ok()?;
    if value.unbounded_shr(bits.len() as u32) != 0 {
        return None;
    }
    (0..)
        .zip(bits.iter())
        .try_fold(0, |config, (from, to)| Some(config | (value.checked_shr(from)? & 1).checked_shl(to)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_field_lands_in_both_of_its_ranges() {
        let sysfs = SysFs::of([
            ("sys/bus/event_source/devices/cpu/type", "4\n"),
            ("sys/bus/event_source/devices/cpu/format/event", "config:0-7,32-35\n"),
            ("sys/bus/event_source/devices/cpu/format/umask", "config:8-15\n"),
            ("sys/bus/event_source/devices/cpu/events/fetches", "event=0x28f,umask=3\n"),
        ]);
        let event = PerfEvent::find(&sysfs, "cpu", "fetches");
        assert_eq!(event, Some(PerfEvent { pmu_type: 4, config: 0x2_0000_038f, scale: 1.0, is_pinned: false }));
        assert_eq!(PerfEvent::find(&sysfs, "cpu", "other"), None);
        assert_eq!(PerfEvent::encode(&sysfs, "cpu", &[("umask", 0x7fe)]), None, "a value must not be cut");
    }
}
