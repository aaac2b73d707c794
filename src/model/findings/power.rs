//! Rules on clocks and idle states.

use std::collections::BTreeMap;

use super::case::{Case, SILENT, found, needs};
use super::{Evidence, Gap, Judgement, Severity};
use crate::ids::{CpuId, CpuSet};
use crate::model::{Gauge, metric};
use crate::text::Text;
use crate::topology::{Level, Part};

const PERFORMANCE: &str = "cpupower frequency-set -g performance";
const PREFER_PERFORMANCE: &str =
    "echo performance | tee /sys/devices/system/cpu/cpu*/cpufreq/energy_performance_preference";

fn with_setting(settings: &BTreeMap<Text, CpuSet>, value: &str) -> CpuSet {
    settings.get(&Text::from(value)).cloned().unwrap_or_default()
}

pub fn governor(case: &Case<'_>) -> Judgement {
    if case.is_virtual() {
        return SILENT;
    }
    let tuning = case.tuning()?;
    let thrifty: Vec<_> = tuning.governors.iter().filter(|(governor, _)| &***governor != "performance").collect();
    if thrifty.is_empty() {
        return SILENT;
    }
    case.measured()?;
    let (top_mhz, bursty) = (needs(tuning.top_khz, "cpuinfo_max_freq")? as f64 / 1e3, case.cpus_used(10.0..=70.0));
    // cpufreq's own figure is the clock of the last tick, which says nothing of a CPU that is mostly idle.
    let clock = |cpu| metric::BUSY_MHZ.read(case.figures.usage(Part::Cpu(cpu))).ok().filter(|mhz| !mhz.estimated);
    if !bursty.is_empty() && bursty.iter().all(|cpu| clock(cpu).is_none()) {
        return Err("the clock while busy is not measured".into());
    }
    let is_slow = |&cpu: &CpuId| clock(cpu).is_some_and(|mhz| mhz.value < 0.7 * top_mhz);
    found(thrifty.into_iter().find_map(|(governor, cpus)| {
        let slow: CpuSet = (cpus & &bursty).iter().filter(is_slow).collect();
        let usage = case.figures.usage_of(&slow);
        let (load, mhz) = (metric::BUSY.value(&usage)?, metric::BUSY_MHZ.value(&usage)?);
        let message =
            format!("under {governor}, CPU {slow} is {load:.0}% used and runs at {mhz:.0} of {top_mhz:.0} MHz");
        Some(Evidence::note(message, if tuning.preferences.is_empty() { PERFORMANCE } else { PREFER_PERFORMANCE }))
    }))
}

pub fn frequency_capped(case: &Case<'_>) -> Judgement {
    if case.is_virtual() {
        return SILENT;
    }
    let tuning = case.tuning()?;
    let cpus_if = |holds: bool, cpus: CpuSet| if holds { cpus } else { CpuSet::default() };
    let is_acpi = case.figures.host().cpufreq_driver.as_deref() == Some("acpi-cpufreq");
    let lowest = cpus_if(is_acpi, with_setting(&tuning.governors, "powersave"));
    let unboosted = cpus_if(tuning.boost == Some(false), case.topology.online().clone());
    let caps = [
        (lowest, Severity::Warn, "acpi-cpufreq's powersave holds it at the lowest clock", PERFORMANCE),
        (unboosted, Severity::Note, "boost is off", "echo 1 > /sys/devices/system/cpu/cpufreq/boost"),
        (
            with_setting(&tuning.preferences, "power"),
            Severity::Note,
            "its energy preference is power",
            PREFER_PERFORMANCE,
        ),
    ];
    if caps.iter().any(|(cpus, ..)| !cpus.is_empty()) {
        case.measured()?;
    }
    let hot = case.cpus_used(80.0..);
    let judge = |(cpus, level, cap, remedy): (CpuSet, _, _, _)| {
        let capped = &cpus & &hot;
        let load = metric::BUSY.value(&case.figures.usage_of(&capped))?;
        Some(Evidence::new(level, format!("CPU {capped} is {load:.0}% used, and {cap}"), remedy))
    };
    Ok(caps.into_iter().filter_map(judge).collect())
}

/// Each C-state's name, with the CPUs on which it is disabled. A live machine without cpuidle has none.
fn states<'a>(case: &Case<'a>) -> Result<Vec<(&'a Text, &'a CpuSet)>, Gap> {
    let names = &case.figures.host().cstates;
    let disabled = case.tuning()?.disabled_states.as_ref().filter(|_| !(names.is_empty() && case.is_sysroot()));
    Ok(names.iter().zip(needs(disabled, "cpuidle's disable")?).collect())
}

pub fn cstate_siblings(case: &Case<'_>) -> Judgement {
    let topology = case.topology;
    if topology.threads_per_core() < Some(2) {
        return SILENT;
    }
    let judge = |(index, (name, disabled)): (usize, (&Text, &CpuSet))| {
        let enabled = &(&topology.widened_to(Level::Core, disabled) & topology.online()) - disabled;
        let limited = &topology.widened_to(Level::Core, &enabled) & disabled;
        (!enabled.is_empty()).then(|| {
            let message = format!("{name} is disabled on CPU {limited}, but not on its SMT sibling, CPU {enabled}");
            Evidence::new(Severity::Warn, message, format!("cpupower -c {} idle-set -d {index}", &limited | &enabled))
        })
    };
    Ok(states(case)?.into_iter().enumerate().filter_map(judge).collect())
}

pub fn idle_polling(case: &Case<'_>) -> Judgement {
    let (tuning, inventory) = (case.tuning()?, case.topology.inventory());
    let ordinary = &(&inventory.online - &inventory.isolated) - &inventory.nohz_full;
    if tuning.idle_driver.as_deref() == Some("haltpoll") {
        return SILENT;
    }
    needs(tuning.boot_options.as_ref(), "/proc/cmdline")?;
    if tuning.boot_option(&["idle=poll"]).is_some() {
        let message = format!("idle=poll is on the boot line, so none of the {} CPUs ever sleeps", ordinary.len());
        let remedy = "grep -rn idle=poll /etc/default/grub* /etc/tuned";
        return found((ordinary == inventory.online).then(|| Evidence::note(message, remedy)));
    }
    let states = states(case)?;
    if states.iter().any(|(name, disabled)| &***name == "C2" && inventory.online.is_subset(disabled)) {
        let message = format!("C2 is disabled on all {} CPUs", inventory.online.len());
        return Ok(vec![Evidence::note(message, "cpupower idle-set -E")]);
    }
    let Some(poll) = states.iter().position(|(name, _)| &***name == "POLL") else { return SILENT };
    case.measured()?;
    let usage = case.figures.usage_of(&ordinary);
    let shares: Vec<f64> = (0..states.len()).map(|state| Gauge::cstate(state).value(&usage).unwrap_or(0.0)).collect();
    let idle: f64 = shares.iter().sum();
    // A machine that is hardly ever idle has only short naps, for which polling is right.
    found((idle >= 10.0 && shares[poll] > idle / 2.0).then(|| {
        let message = format!("idle CPUs spend {:.0}% of their time polling", shares[poll] / idle * 100.0);
        Evidence::note(message, "tuned-adm profile throughput-performance")
    }))
}
