//! Rules on clocks and idle states.

use std::collections::BTreeMap;

use super::evidence::{Evidence, Remedy, RuleResult, Severity, SkipReason, numbered};
use super::inputs::{NO_FINDINGS, RuleInputs, at_most_one, required};
use crate::change::{Change, SettingScope};
use crate::ids::CpuSet;
use crate::model::{MetricColumn, metric};
use crate::sysfs::setting::Setting;
use crate::text::Text;
use crate::topology::{Level, Part};

/// Drivers that let the processor choose its frequency, so `powersave` is a normal default. With any other driver,
/// `powersave` fixes the frequency at its minimum.
const ACTIVE_DRIVERS: [&str; 3] = ["amd-pstate-epp", "amd_pstate_epp", "intel_pstate"];

/// For a limit whose holder is not known. It needs root.
const FIND_LATENCY_LIMITS: &str = "find /proc/[0-9]*/fd -lname /dev/cpu_dma_latency";

fn with_setting(settings: &BTreeMap<Text, CpuSet>, value: &str) -> CpuSet {
    settings.get(&Text::from(value)).cloned().unwrap_or_default()
}

/// Sets the governor or the energy preference of all CPUs to `performance`.
fn performance(setting: Setting, inputs: &RuleInputs<'_>) -> Remedy {
    inputs.remedy([Change::setting(setting, SettingScope::Cpus(inputs.topology.online().clone()), "performance")])
}

pub fn governor(inputs: &RuleInputs<'_>) -> RuleResult {
    let tuning = inputs.tuning()?;
    let governors: Vec<_> = tuning.governors.iter().filter(|(governor, _)| &***governor != "performance").collect();
    if governors.is_empty() {
        return NO_FINDINGS;
    }
    inputs.require_cpu_load()?;
    let top_mhz = required(tuning.top_khz, "cpuinfo_max_freq")? as f64 / 1e3;
    let bursty = inputs.cpus_used(10.0..=70.0);
    // cpufreq reports the frequency at the last tick, which is meaningless for a mostly idle CPU.
    let clock = |cpu| metric::BUSY_MHZ.read(inputs.figures.usage(Part::Cpu(cpu))).ok().filter(|mhz| !mhz.estimated);
    if !bursty.is_empty() && bursty.iter().all(|cpu| clock(cpu).is_none()) {
        return Err("the frequency while busy is not measured".into());
    }
    // If fully busy CPUs are no faster, the cause is a power or thermal limit on the socket.
    let hot = inputs.cpus_used(80.0..);
    let mut explained = CpuSet::union_of(tuning.clock_limits.values());
    for cpus in inputs.topology.parts(Level::Socket).map(|socket| inputs.topology.cpus_of(socket)) {
        let busy_mhz = (cpus & &hot).iter().filter_map(clock).map(|mhz| mhz.value).reduce(f64::max);
        let limit = (0.7 * top_mhz).min(0.85 * busy_mhz.unwrap_or(top_mhz));
        explained = &explained | &cpus.iter().filter(|&cpu| clock(cpu).is_none_or(|mhz| mhz.value >= limit)).collect();
    }
    let has_preference =
        &CpuSet::union_of(tuning.preferences.values()) - &with_setting(&tuning.preferences, "performance");
    at_most_one(governors.into_iter().find_map(|(governor, cpus)| {
        let slow = &(cpus & &bursty) - &explained;
        let usage = inputs.figures.usage_of(&slow);
        let (load, mhz) = (metric::BUSY.value(&usage)?, metric::BUSY_MHZ.value(&usage)?);
        let cpus = numbered("CPU", &slow);
        let message =
            format!("The {governor} governor runs {cpus} at {mhz:.0} of {top_mhz:.0} MHz under {load:.0}% load.");
        let setting = if slow.intersects(&has_preference) { Setting::Epp } else { Setting::Governor };
        Some(Evidence::note(message, performance(setting, inputs)).on_cpus(&slow))
    }))
}

pub fn frequency_capped(inputs: &RuleInputs<'_>) -> RuleResult {
    let tuning = inputs.tuning()?;
    let mut caps: Vec<(CpuSet, Severity, String, Remedy)> = Vec::new();
    let mut add = |cpus, level, cap: &str, remedy| caps.push((cpus, level, cap.to_owned(), remedy));
    if let Some(driver) =
        inputs.figures.host().cpufreq_driver.as_deref().filter(|driver| !ACTIVE_DRIVERS.contains(driver))
    {
        let cap = format!("{driver}'s powersave governor keeps the lowest frequency");
        add(with_setting(&tuning.governors, "powersave"), Severity::Warn, &cap, performance(Setting::Governor, inputs));
    }
    if tuning.boost == Some(false) {
        add(inputs.topology.online().clone(), Severity::Note, "boost is off", inputs.set(Setting::Boost, 1));
    }
    let prefers_power = with_setting(&tuning.preferences, "power");
    add(prefers_power, Severity::Note, "the energy preference is power", performance(Setting::Epp, inputs));
    for ((khz, cpus), top_khz) in tuning.clock_limits.iter().filter_map(|limit| Some((limit, tuning.top_khz?))) {
        let cap = format!("scaling_max_freq is only {} of {} MHz", khz / 1000, top_khz / 1000);
        let change = Change::setting(Setting::MaxFrequency, SettingScope::Cpus(cpus.clone()), top_khz);
        add(cpus.clone(), Severity::Note, &cap, inputs.remedy([change]));
    }
    if caps.iter().any(|(cpus, ..)| !cpus.is_empty()) {
        inputs.require_cpu_load()?;
    }
    let hot = inputs.cpus_used(80.0..);
    let evaluate = |(cpus, level, cap, remedy): (CpuSet, _, String, Remedy)| {
        let capped = &cpus & &hot;
        let load = metric::BUSY.value(&inputs.figures.usage_of(&capped))?;
        let message = format!("Load is {load:.0}% on {}, but {cap}.", numbered("CPU", &capped));
        Some(Evidence::new(level, message, remedy).on_cpus(&capped))
    };
    Ok(caps.into_iter().filter_map(evaluate).collect())
}

/// Each C-state's name, with the CPUs on which it is disabled. A live machine without cpuidle has none.
fn states<'a>(inputs: &RuleInputs<'a>) -> Result<Vec<(&'a Text, &'a CpuSet)>, SkipReason> {
    let names = &inputs.figures.host().cstates;
    let disabled = inputs.tuning()?.disabled_states.as_ref();
    let disabled = if names.is_empty() && inputs.is_sysroot() { None } else { disabled };
    Ok(names.iter().zip(required(disabled, "cpuidle/state*/disable")?).collect())
}

pub fn cstate_siblings(inputs: &RuleInputs<'_>) -> RuleResult {
    let topology = inputs.topology;
    if topology.threads_per_core() < Some(2) {
        return NO_FINDINGS;
    }
    let evaluate = |(index, (name, disabled)): (usize, (&Text, &CpuSet))| {
        let enabled = &(&topology.widened_to(Level::Core, disabled) & topology.online()) - disabled;
        let limited = &topology.widened_to(Level::Core, &enabled) & disabled;
        (!enabled.is_empty()).then(|| {
            let siblings = numbered("SMT sibling", &enabled);
            let message = format!("{name} is disabled on {}, but not on {siblings}.", numbered("CPU", &limited));
            let scope = SettingScope::IdleState(&limited | &enabled, index);
            Evidence::warn(message, inputs.remedy([Change::setting(Setting::IdleStateDisabled, scope, 1)]))
        })
    };
    Ok(states(inputs)?.into_iter().enumerate().filter_map(evaluate).collect())
}

pub fn idle_polling(inputs: &RuleInputs<'_>) -> RuleResult {
    let tuning = inputs.tuning()?;
    let inventory = inputs.topology.inventory();
    let ordinary = inputs.topology.unreserved();
    if tuning.idle_driver.as_deref() == Some("haltpoll") {
        return NO_FINDINGS;
    }
    let system = &inputs.figures.sample.system;
    required(system.boot_options(), "/proc/cmdline")?;
    if system.boot_option(&["idle=poll"]).is_some() {
        let message = format!("The kernel was booted with idle=poll, so none of the {} CPUs sleeps.", ordinary.len());
        let remedy = "grep -rn idle=poll /etc/default/grub* /etc/tuned";
        return at_most_one((ordinary == inventory.online).then(|| Evidence::note(message, remedy)));
    }
    if let Some((limit, message)) = tuning.latency_limit.as_ref().and_then(|limit| Some((limit, limit.describe()?))) {
        let pids = Vec::from_iter(limit.holders.keys().map(ToString::to_string)).join(",");
        let remedy = match Vec::from_iter(limit.holders.values().map(|name| &**name))[..] {
            ["tuned"] => "tuned-adm profile throughput-performance".to_owned(),
            [] => FIND_LATENCY_LIMITS.to_owned(),
            _ => format!("ps -o pid,cgroup,args -p {pids}"),
        };
        return Ok(vec![Evidence::note(format!("{message}."), remedy)]);
    }
    let states = states(inputs)?;
    if let Some(c2) =
        states.iter().position(|(name, disabled)| &***name == "C2" && inventory.online.is_subset(disabled))
    {
        let message = format!("C2 is disabled on all {} CPUs.", inventory.online.len());
        let change =
            Change::setting(Setting::IdleStateDisabled, SettingScope::IdleState(inventory.online.clone(), c2), 0);
        return Ok(vec![Evidence::note(message, inputs.remedy([change]))]);
    }
    let Some(poll) = states.iter().position(|(name, _)| &***name == "POLL") else { return NO_FINDINGS };
    inputs.require_cpu_load()?;
    let usage = inputs.figures.usage_of(&ordinary);
    let shares: Vec<f64> =
        (0..states.len()).map(|state| MetricColumn::cstate(state).value(&usage).unwrap_or(0.0)).collect();
    let idle: f64 = shares.iter().sum();
    // A machine that is rarely idle has only short idle periods, for which polling is correct.
    at_most_one((idle >= 10.0 && shares[poll] > idle / 2.0).then(|| {
        let message = format!("Idle CPUs spend {:.0}% of their time polling.", shares[poll] / idle * 100.0);
        Evidence::note(message, FIND_LATENCY_LIMITS)
    }))
}
