//! Turns `SETTING=VALUE` into writes, refuses what the kernel would refuse, and checks the result.

use std::cmp::Ordering;

use super::error::TuneError;
use super::state::{SettingState, TuneScope, TuneTarget, tunables};
use crate::change::control::ChangeControl;
use crate::change::error::ChangeError;
use crate::change::planned::PlannedChange;
use crate::change::request::Change;
use crate::change::results::ChangeReport;
use crate::change::setting::{SettingChange, SettingScope};
use crate::collect::node_memory;
use crate::ids::{CpuId, NodeId};
use crate::sysfs::setting::{Choices, Setting, Tunable};
use crate::text::{excerpt, shell_word, size};

/// A pool leaves one part in this many of its node free, so that a mistyped number cannot starve the host.
const NODE_SHARE_KEPT_FREE: u64 = 20;

/// A setting's name, and the value that was typed for it, if any.
#[derive(Clone)]
pub struct Assignment {
    setting: Setting,
    tunable: Tunable,
    pub value: Option<String>,
}

impl Assignment {
    /// Takes any letter case, `_` for `-`, and spaces around the `=`. The list is in the order for writing.
    pub fn parse_all(words: &[String]) -> Result<Vec<Self>, TuneError> {
        let text = Vec::from_iter(words.join(" ").split('=').map(str::trim)).join("=").to_lowercase();
        let mut assignments: Vec<Self> = Vec::new();
        for word in text.split([' ', ',', '\t', '\r', '\n']).filter(|word| !word.is_empty()) {
            let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let Some((setting, tunable)) = tunables().find(|(_, it)| it.name == name.replace('_', "-")) else {
                let names = Vec::from_iter(tunables().map(|(_, tunable)| tunable.name)).join(", ");
                return Err(TuneError::UnknownSetting { typed: excerpt(name), names });
            };
            if assignments.iter().any(|earlier| earlier.setting == setting) {
                return Err(TuneError::GivenTwice(tunable.name));
            }
            assignments.push(Self { setting, tunable, value: value.map(String::from) });
        }
        assignments.sort_by_key(|assignment| assignment.setting);
        Ok(assignments)
    }

    /// Whether a word in lower case is the name of a setting.
    pub fn is_name(word: &str) -> bool {
        tunables().any(|(_, tunable)| tunable.name == word.replace('_', "-"))
    }

    pub fn name(&self) -> &'static str {
        self.tunable.name
    }

    pub fn state(&self, target: &TuneTarget<'_>) -> SettingState {
        target.state(self.setting, self.tunable)
    }
}

/// One setting, before and as it is to be.
pub struct PlannedSetting {
    assignment: Assignment,
    pub before: SettingState,
    /// As it will be shown. For a pool, the total over its nodes.
    pub wanted: String,
    changes: Vec<SettingChange>,
}

pub struct TunePlan<'a> {
    pub target: &'a TuneTarget<'a>,
    pub settings: Vec<PlannedSetting>,
    pub warnings: Vec<String>,
}

impl<'a> TunePlan<'a> {
    pub fn make(assignments: &[Assignment], target: &'a TuneTarget<'a>) -> Result<Self, TuneError> {
        let settings = assignments.iter().map(|assignment| plan_one(assignment, target)).collect::<Result<_, _>>()?;
        let mut plan = Self { target, settings, warnings: Vec::new() };
        plan.check_preference()?;
        let of_machine = plan.settings.iter().filter(|it| it.before.scope == TuneScope::Machine);
        let of_machine = Vec::from_iter(of_machine.map(|it| it.before.name));
        if !target.is_whole_machine() && !of_machine.is_empty() {
            let names = of_machine.join(", ");
            if of_machine.len() == plan.settings.len() {
                return Err(TuneError::OfWholeMachine(names));
            }
            plan.warnings.push(format!("--cpus cannot limit {names}, which the whole machine shares"));
        }
        let changes = plan.settings.iter().flat_map(|planned| &planned.changes);
        let irreversible = changes.filter_map(|change| Change::Setting(change.clone()).irreversible_step());
        plan.warnings.extend(Vec::from_iter(irreversible.map(|step| format!("undo cannot take back {step}"))));
        Ok(plan)
    }

    fn wanted(&self, setting: Setting) -> Option<&str> {
        Some(&self.settings.iter().find(|planned| planned.assignment.setting == setting)?.wanted)
    }

    fn has_power_saving_preference(&self) -> bool {
        self.wanted(Setting::Epp).is_some_and(|preference| preference != "performance")
    }

    fn check_preference(&self) -> Result<(), TuneError> {
        let is_performance = |cpu: CpuId| {
            let present = || self.target.read(Setting::Governor, &cpu.to_string());
            self.wanted(Setting::Governor).map(String::from).or_else(present).as_deref() == Some("performance")
        };
        if self.has_power_saving_preference() && self.target.cpus.iter().any(is_performance) {
            return Err(TuneError::PreferenceUnderPerformance);
        }
        Ok(())
    }

    /// The writes that give these values after a boot. A preference needs its governor, which may not be the default.
    pub(super) fn changes_at_boot(&self) -> Vec<SettingChange> {
        let mut changes = Vec::from_iter(self.settings.iter().flat_map(|planned| planned.changes.clone()));
        if self.has_power_saving_preference() && self.wanted(Setting::Governor).is_none() {
            let cpus = SettingScope::Cpus(self.target.cpus.clone());
            changes.insert(0, SettingChange::new(Setting::Governor, cpus, "powersave"));
        }
        changes
    }

    /// The writes to make now.
    fn changes(&self) -> Vec<SettingChange> {
        let planned = self.settings.iter().flat_map(|planned| &planned.changes);
        planned.map(|change| within_free_memory(change, self.target)).collect()
    }

    /// A sentence for each pool that these writes would leave short.
    fn short_pools(&self, changes: &[SettingChange]) -> Vec<String> {
        let problem = |planned: &PlannedSetting| {
            let pools = changes.iter().filter(|change| change.setting == planned.assignment.setting);
            planned.pool_problem(pools.filter_map(|change| change.value.parse::<u64>().ok()).sum())
        };
        self.settings.iter().filter_map(problem).collect()
    }

    fn planned(&self, persist: bool) -> Result<PlannedChange, ChangeError> {
        let now = self.changes();
        // Nothing limits a pool at boot, so only what there is room for now may be asked for then.
        if let Some(problem) = self.short_pools(&now).first()
            && persist
        {
            return Err(ChangeError::Refused(format!("{problem} --persist keeps only a pool that fits.")));
        }
        Ok(PlannedChange::Settings { now, at_boot: if persist { self.changes_at_boot() } else { Vec::new() } })
    }

    /// Refuses as [`Self::apply`] would, and otherwise tells what it would write. It changes nothing.
    pub fn predict(&self, persist: bool) -> Result<ChangeReport, ChangeError> {
        let mut report = self.target.writer.preview(&[self.planned(persist)?])?.pop().unwrap_or_default();
        report.errors.extend(self.short_pools(&self.changes()));
        Ok(report)
    }

    /// Returns the settings as read back too.
    pub fn apply(
        &self,
        persist: bool,
        control: &ChangeControl<'_>,
    ) -> Result<(ChangeReport, Vec<SettingState>), ChangeError> {
        let mut report =
            self.target.writer.apply("tune", &[self.planned(persist)?], control)?.pop().unwrap_or_default();
        let (after, problems) = self.read_back();
        report.errors.extend(problems);
        Ok((report, after))
    }

    /// The settings as they are now, and a sentence for each that is not as planned.
    pub fn read_back(&self) -> (Vec<SettingState>, Vec<String>) {
        let after = Vec::from_iter(self.settings.iter().map(|planned| planned.assignment.state(self.target)));
        let problems = self.settings.iter().zip(&after).filter_map(|(planned, after)| planned.problem(after)).collect();
        (after, problems)
    }

    /// The change for a trial, which refuses what it could not put back, and a pool that does not fit.
    pub fn reversible(&self) -> Result<PlannedChange, ChangeError> {
        for planned in &self.settings {
            let word = format!("{}={}", planned.before.name, planned.wanted);
            for change in &planned.changes {
                let shrinks_pool = || {
                    let SettingScope::Node(node) = change.scope else { return None };
                    let present: u64 = self.target.read(change.setting, &node.to_string())?.parse().ok()?;
                    (change.value.parse::<u64>().ok()? < present).then_some("shrinking a pool of huge pages")
                };
                if let Some(step) = Change::Setting(change.clone()).irreversible_step().or_else(shrinks_pool) {
                    return Err(ChangeError::Refused(format!(
                        "'{word}' means {step}, and a trial could not put that back"
                    )));
                }
            }
        }
        self.short_pools(&self.changes()).pop().map_or_else(|| self.planned(false), |it| Err(ChangeError::Refused(it)))
    }

    /// The name of a setting that is not as it was when this was planned.
    pub fn changed_since(&self) -> Option<&'static str> {
        let has_changed = |it: &&PlannedSetting| it.assignment.state(self.target).values != it.before.values;
        self.settings.iter().find(has_changed).map(|planned| planned.before.name)
    }

    /// The command that makes these changes.
    pub fn command(&self) -> String {
        let words =
            self.settings.iter().map(|planned| format!("{}={}", planned.before.name, shell_word(&planned.wanted)));
        format!("epyctop tune {}", Vec::from_iter(words).join(" "))
    }
}

impl PlannedSetting {
    /// How the setting as read back differs from the plan.
    fn problem(&self, after: &SettingState) -> Option<String> {
        if after.scope == TuneScope::Node {
            let pages =
                after.values.iter().filter_map(|(pages, nodes)| Some(pages.parse::<u64>().ok()? * nodes.len() as u64));
            return self.pool_problem(pages.sum());
        }
        // That word stands for the firmware's choice, and never reads back.
        let (other, _) = after.values.iter().find(|(value, _)| *value != self.wanted && self.wanted != "default")?;
        Some(format!("{} reads back as {other}, and not as {}; something else may set it too", after.name, self.wanted))
    }

    fn pool_problem(&self, pages: u64) -> Option<String> {
        let name = self.before.name;
        let wanted = self.wanted.parse::<u64>().ok()?;
        let page = size(self.assignment.setting.page_bytes()?);
        match pages.cmp(&wanted) {
            Ordering::Less => Some(format!(
                "The pool of {name} is short: {pages} of {wanted} pages. There is no more free memory in pieces of \
                 {page}; free some, or reserve the pages at boot."
            )),
            Ordering::Equal => None,
            Ordering::Greater => Some(format!(
                "The pool of {name} still has {pages} pages; it shrinks to {wanted} as they are released."
            )),
        }
    }
}

fn plan_one(assignment: &Assignment, target: &TuneTarget<'_>) -> Result<PlannedSetting, TuneError> {
    let (setting, Tunable { name, choices }) = (assignment.setting, assignment.tunable);
    let before = assignment.state(target);
    let typed = assignment.value.as_deref().unwrap_or_default();
    if let Some(reason) = before.reason {
        return Err(TuneError::Missing { name, reason });
    }
    let wrong = || {
        let valid = if before.choices.is_empty() { "a number of pages".to_owned() } else { before.choices.join(", ") };
        TuneError::WrongValue { name, typed: excerpt(typed), valid }
    };
    let position = |typed: &str| {
        let normal = |word: &str| word.to_lowercase().replace('-', "_");
        before.choices.iter().position(|choice| normal(choice) == normal(typed))
    };
    let cpus = || target.cpus.clone();
    let (wanted, changes) = match choices {
        Choices::Pages(_) => {
            let pages: u32 = typed.parse().map_err(|_| wrong())?;
            let nodes = target.nodes.len() as u32;
            let pool = |(index, node): (u32, NodeId)| {
                SettingChange::new(setting, SettingScope::Node(node), pages / nodes + u32::from(index < pages % nodes))
            };
            (pages.to_string(), (0..).zip(target.nodes.iter()).map(pool).collect())
        }
        Choices::IdleStates => {
            let deepest = position(typed).ok_or_else(wrong)?;
            let change =
                |state| SettingChange::new(setting, SettingScope::IdleState(cpus(), state), u8::from(state > deepest));
            (before.choices[deepest].clone(), (0..before.choices.len()).map(change).collect())
        }
        Choices::Numbered(_, highest) => {
            let named = position(switch_word(typed)).map(|number| with_tiering_kept(setting, number as u32, target));
            let number = named.or(typed.parse().ok()).filter(|&number| number <= highest).ok_or_else(wrong)?;
            (setting.value_name(&number.to_string()).to_owned(), vec![numbered_change(setting, number, target)?])
        }
        Choices::InBrackets | Choices::ListedIn(_) | Choices::Words(_) => {
            let word = &before.choices[position(typed).ok_or_else(wrong)?];
            let scope = if before.scope == TuneScope::Cpu { SettingScope::Cpus(cpus()) } else { SettingScope::Machine };
            (word.clone(), vec![SettingChange::new(setting, scope, word)])
        }
    };
    Ok(PlannedSetting { assignment: assignment.clone(), before, wanted, changes })
}

fn switch_word(typed: &str) -> &str {
    match typed {
        "yes" | "true" | "enable" | "enabled" => "on",
        "no" | "false" | "disable" | "disabled" => "off",
        other => other,
    }
}

/// NUMA balancing shares its file with memory tiering, which `on` and `off` leave as it is.
fn with_tiering_kept(setting: Setting, number: u32, target: &TuneTarget<'_>) -> u32 {
    let modes = target.read(setting, "").and_then(|modes| modes.parse::<u32>().ok());
    if setting == Setting::NumaBalancing { number | (modes.unwrap_or(0) & 2) } else { number }
}

fn numbered_change(setting: Setting, number: u32, target: &TuneTarget<'_>) -> Result<SettingChange, TuneError> {
    let of_machine = target.read(setting, "");
    if setting != Setting::Boost || (target.is_whole_machine() && of_machine.is_some()) {
        return Ok(SettingChange::new(setting, SettingScope::Machine, number));
    }
    if target.read(Setting::CpuBoost, &target.first_cpu().to_string()).is_none() {
        return Err(TuneError::NoBoostByCpu);
    }
    if number == 1 && of_machine.as_deref() == Some("0") {
        return Err(TuneError::BoostIsOff);
    }
    Ok(SettingChange::new(Setting::CpuBoost, SettingScope::Cpus(target.cpus.clone()), number))
}

/// The kernel would otherwise give a pool all the memory that it can reclaim.
fn within_free_memory(change: &SettingChange, target: &TuneTarget<'_>) -> SettingChange {
    let limited = || {
        let SettingScope::Node(node) = change.scope else { return None };
        let memory = node_memory(&target.files(), node)?;
        let available = memory.free_bytes?.saturating_add(memory.inactive_file_bytes);
        let room = available.saturating_sub(memory.total_bytes / NODE_SHARE_KEPT_FREE) / change.setting.page_bytes()?;
        let present: u64 = target.read(change.setting, &node.to_string())?.parse().ok()?;
        Some(change.value.parse::<u64>().ok()?.min(present.saturating_add(room)).to_string())
    };
    SettingChange { value: limited().unwrap_or_else(|| change.value.clone()), ..change.clone() }
}
