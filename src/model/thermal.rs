//! Matches k10temp's sensors to sockets and CCDs. No file says which CPUs a CCD's sensor belongs to.

use std::collections::BTreeMap;

use super::reading::Figure;
use crate::sample::Temperature;
use crate::topology::{Generation, Level, Part, Topology};

const NAPLES_DIES: u32 = 4;

#[derive(Debug, Default)]
pub struct Temperatures {
    pub of_part: BTreeMap<Part, Figure>,
    /// Sensors of CCDs that could not be told apart, as socket, label and degrees.
    pub unassigned: Vec<(Part, String, f64)>,
}

fn celsius(sensor: &Temperature) -> f64 {
    f64::from(sensor.millidegrees) / 1000.0
}

pub fn assign(sensors: &[Temperature], topology: &Topology) -> Temperatures {
    let is_naples = Generation::of(topology.processor()).is_some_and(Generation::is_naples);
    let mut assigned = Temperatures::default();
    for socket in topology.parts(Level::Socket) {
        let package = |sensor: &Temperature| if is_naples { sensor.chip / NAPLES_DIES } else { sensor.chip };
        let own = || sensors.iter().filter(|sensor| Some(package(sensor)) == topology.kernel_id(socket));
        for sensor in own().filter(|sensor| sensor.ccd_slot.is_none()) {
            for part in [socket, Part::Machine] {
                let hottest = assigned.of_part.entry(part).or_insert(Figure { value: f64::MIN, estimated: false });
                hottest.value = hottest.value.max(celsius(sensor));
            }
        }

        // Slots rise as APIC ids do, which CPU numbers do not. That is a guess, made only where the counts agree.
        let of_ccds: Vec<_> = own().filter(|sensor| sensor.ccd_slot.is_some() || is_naples).collect();
        let mut ccds: Vec<_> = topology.children(socket).iter().filter(|part| part.level() == Level::Ccd).collect();
        ccds.sort_by_key(|&&ccd| topology.apic_id(ccd));
        if of_ccds.len() == ccds.len() && ccds.iter().all(|&&ccd| topology.apic_id(ccd).is_some()) {
            let figures = of_ccds.into_iter().map(|sensor| Figure { value: celsius(sensor), estimated: true });
            assigned.of_part.extend(ccds.into_iter().copied().zip(figures));
        } else {
            let labelled = |sensor: &Temperature| Some((socket, format!("Tccd{}", sensor.ccd_slot?), celsius(sensor)));
            assigned.unassigned.extend(of_ccds.into_iter().filter_map(labelled));
        }
    }
    assigned
}
