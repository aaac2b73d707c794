//! `epyctop` on a terminal: live, replaying, or on a sysroot.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::flags::ViewFlags;
use super::machine::{self, Machine, NO_SAMPLE};
use super::output::print_message;
use crate::change::{ChangeReport, JobResult};
use crate::collect::CounterChoice;
use crate::collect::process::{ProcessFolder, unusable_proc};
use crate::feed::{Player, Recorder, Seek};
use crate::record::RecordingOptions;
use crate::report::pin::report_text;
use crate::sample::{Redactor, Sample};
use crate::tui::{self, LiveSource, Settings, Theme};

/// Returns the exit status, which is 1 if quitting cut a change short.
pub fn run(view: &ViewFlags, machine: &Machine, read_only: bool) -> Result<u8> {
    let player_of =
        |sample: Sample| Player::live(Redactor::apply(view.redact.then(Redactor::default).as_mut(), Arc::new(sample)));
    let pid = view.sampling.pids().next();
    let (player, sampler, process, read_only) = match machine {
        Machine::Recording { path, at } => {
            let mut player = Player::replay(machine::open_recording(path)?, view.redact).context(NO_SAMPLE)?;
            player
                .seek(at.map_or(Seek::Resume, Seek::To), Instant::now())
                .map_err(anyhow::Error::msg)
                .context("--at")?;
            let process =
                pid.map(|pid| machine::find_recorded(pid, &player.display_data().figures.sample)).transpose()?;
            (player, None, process, Some("this is a recording, and its processes are not here"))
        }
        Machine::Sysroot(path) => {
            (player_of(machine::open_sysroot(path)?.0), None, None, Some("a sysroot is another machine's files"))
        }
        Machine::Live => {
            let recorder = Recorder::new(RecordingOptions::here(view.sampling.find_pids()?), view.redact)
                .with_commands(view.sampling.commands);
            let process = pid.map(ProcessFolder::find).transpose()?.map(|folder| folder.id());
            let collector = view.sampling.open_collector(CounterChoice::Uncore)?;
            let player = player_of(collector.blank_sample());
            let read_only = read_only.then_some("epyctop was started with --read-only").or_else(unusable_proc);
            (player, Some(LiveSource { collector, interval: view.sampling.interval, recorder }), process, read_only)
        }
    };
    let settings =
        Settings { theme: Theme::from_environment(view.ascii), zone: player.zone().clone(), read_only, process };
    let (player, late_results) =
        tui::run(player, sampler, settings).context("cannot run the live view; --snapshot needs no terminal")?;
    if let Machine::Recording { path, .. } = machine {
        machine::warn_of_losses(path, player.recording().losses());
    }
    let mut is_complete = true;
    for result in late_results {
        let results = match result {
            JobResult::Applied(result) | JobResult::Undone(result, _) => result.map(|report| vec![report]),
            JobResult::Fixed(results) => results,
            JobResult::Progress(_) | JobResult::NothingToUndo => continue,
        };
        is_complete &= results.as_ref().is_ok_and(|reports| reports.iter().all(ChangeReport::is_complete));
        let text = results
            .map_or_else(|error| format!("nothing was changed: {error}"), |all| all.iter().map(report_text).collect());
        text.lines().for_each(print_message);
    }
    Ok(u8::from(!is_complete))
}
