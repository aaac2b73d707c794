//! `epyctop check --fix`: previews the remedies, asks, applies them as one change, and checks again.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use super::flags::TextOrJson;
use super::output::{DRY_RUN, not_changed, print_regardless, read_yes, with_control};
use crate::change::{ChangeReport, Writer};
use crate::feed;
use crate::findings::{CheckReport, FixPlan, Named, Severity};
use crate::report::fix::{outcome_text, preview_text, undecided_text};
use crate::report::pin::report_text;
use crate::report::{self, json};
use crate::text::Text;

pub struct Fix<'a> {
    pub plan: FixPlan,
    /// What `--yes` answers for. None without that.
    pub named: Option<Named>,
    pub dry_run: bool,
    pub format: TextOrJson,
    pub writer: &'a Writer,
}

impl Fix<'_> {
    /// Returns the last check, and whether all that was applied is complete.
    pub fn run(
        mut self,
        before: CheckReport,
        check_again: impl FnOnce() -> Result<CheckReport>,
    ) -> Result<(CheckReport, bool)> {
        let preview = preview_text(&self.plan);
        self.say(&preview);
        if self.plan.fixes.is_empty() {
            let has_notes = before.choice.only.is_empty() && before.count(Severity::Note) > 0;
            let hint = if has_notes { " --only RULE applies that of a note." } else { "" };
            return self.finish(&format!("Nothing was changed: there is no remedy to apply.{hint}"), before, None);
        }
        if let Some(named) = &self.named {
            self.plan.choose_named(named);
            self.say(&undecided_text(&self.plan));
        } else if !self.dry_run {
            self.ask(if self.format == TextOrJson::Json { &preview } else { "" })?;
        }
        let remedies = self.plan.remedies();
        if self.dry_run || remedies.is_empty() {
            return self.finish(if self.dry_run { DRY_RUN } else { "Nothing was changed." }, before, None);
        }

        let steps =
            with_control(|control| self.writer.fix(&remedies, feed::inspect_for, control))?.map_err(not_changed)?;
        self.say(&format!("{}\nChecking again…", String::from_iter(steps.iter().map(report_text))));
        let after = check_again()?;
        self.say(&outcome_text(&self.plan, &before, &after));
        let undo = steps.iter().find_map(|step| step.id).map(|id| format!("To undo: epyctop undo {id}"));
        self.finish(undo.as_deref().unwrap_or("Nothing was changed."), after, Some(&steps))
    }

    fn say(&self, text: &str) {
        if self.format == TextOrJson::Text && !text.is_empty() {
            print_regardless(&format!("{text}\n"), TextOrJson::Text);
        }
    }

    fn finish(
        &self,
        last_line: &str,
        report: CheckReport,
        steps: Option<&[ChangeReport]>,
    ) -> Result<(CheckReport, bool)> {
        self.say(&format!("{}\n{last_line}", report::result_line(&report)));
        if self.format == TextOrJson::Json {
            print_regardless(&json::check(&report, None, Some(&self.plan), steps)?, TextOrJson::Json);
        }
        Ok((report, steps.into_iter().flatten().all(ChangeReport::is_complete)))
    }

    /// Asks on standard error, after the part of the preview that standard output has not shown: once for all safe
    /// remedies, and once for each decision.
    fn ask(&mut self, preview: &str) -> Result<()> {
        ensure!(
            io::stdin().is_terminal(),
            "nothing was changed: there is no terminal to ask on; add --yes to apply the safe remedies"
        );
        write!(io::stderr(), "{preview}")?;
        if self.plan.chosen().next().is_some() {
            write!(io::stderr(), "Apply the safe remedies? [y/N] ")?;
            let is_wanted = read_yes()?;
            self.plan.fixes.iter_mut().for_each(|fix| fix.is_chosen &= is_wanted);
        }
        for index in 0..self.plan.fixes.len() {
            let fix = &self.plan.fixes[index];
            let remedy = &fix.finding.evidence.remedy;
            if remedy.is_decision() && !self.plan.includes(fix) {
                let question = Text::from(format!("{}: {}.", fix.finding.label(), remedy.costs.join("; ")));
                write!(io::stderr(), "{question}\n  {}\nApply it? [y/N] ", Text::from(&remedy.command))?;
                self.plan.fixes[index].is_chosen = read_yes()?;
            }
        }
        Ok(())
    }
}
