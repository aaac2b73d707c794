//! `epyctop` on a terminal: live, replaying, or on a sysroot.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::balance;
use super::flags::ViewFlags;
use super::machine::{self, Machine};
use super::output::print_message;
use super::replay::{self, NO_SAMPLE, Replay};
use crate::change::{ChangeReport, JobResult};
use crate::collect::CounterChoice;
use crate::collect::process::{ProcessFolder, unusable_proc};
use crate::feed::{HistorySource, Playback, Player, Recorder, Seek, pipe};
use crate::history;
use crate::ids::ProcessId;
use crate::record::RecordingOptions;
use crate::report::pin::report_text;
use crate::sample::{Redactor, Sample};
use crate::tui::{self, LiveSource, SampleSource, Settings, Theme};

/// Returns the exit status, which is 1 if quitting cut a change short.
pub fn run(view: &ViewFlags, machine: &Machine, read_only: bool) -> Result<u8> {
    let own_limit = || read_only.then_some("epyctop was started with --read-only").or_else(unusable_proc);
    let (playback, source, process, read_only) = match machine {
        Machine::Recording(replay) if replay.path.is_some() => {
            let (mut player, source) = open_player(replay, view.redact)?;
            let process = recorded_process(view, &mut player)?;
            (Playback::new(player, None), source, process, Some("this is a recording, and its processes are not here"))
        }
        Machine::Recording(history) => {
            let (mut past, _) = open_player(history, view.redact)?;
            let process = recorded_process(view, &mut past)?;
            let (playback, source) = start_live(view, RecordingOptions::here([].into()))?;
            (playback.showing(past), source, process, own_limit())
        }
        Machine::Sysroot(path) => {
            let playback = Playback::new(player_of(machine::open_sysroot(path)?.0, view), None);
            (playback, SampleSource::Nothing, None, Some("a sysroot is another machine's files"))
        }
        Machine::Live => {
            let options = RecordingOptions::here(view.sampling.find_pids()?);
            let process = view.sampling.pids().next().map(ProcessFolder::find).transpose()?.map(|folder| folder.id());
            let (playback, source) = start_live(view, options)?;
            (playback, source, process, own_limit())
        }
    };
    let zone = playback.main.zone().clone();
    let settings = Settings { theme: Theme::from_environment(view.ascii), zone, read_only, process };
    let (player, late_results) =
        tui::run(playback, source, settings).context("cannot run the live view; --snapshot needs no terminal")?;
    if let Machine::Recording(replay @ Replay { path: Some(_), .. }) = machine {
        replay.warn_of_losses(player.recording());
    }
    let mut is_complete = true;
    for result in late_results {
        let results = match result {
            JobResult::Applied(result) | JobResult::Undone(result, _) => result.map(|report| vec![report]),
            JobResult::Fixed(results) | JobResult::Balanced(results) => results,
            JobResult::Progress(_) | JobResult::NothingToUndo => continue,
        };
        is_complete &= results.as_ref().is_ok_and(|reports| reports.iter().all(ChangeReport::is_complete));
        let text = results
            .map_or_else(|error| format!("nothing was changed: {error}"), |all| all.iter().map(report_text).collect());
        text.lines().for_each(print_message);
    }
    Ok(u8::from(!is_complete))
}

fn player_of(sample: Sample, view: &ViewFlags) -> Player {
    Player::live(Redactor::apply(view.redact.then(Redactor::default).as_mut(), Arc::new(sample)))
}

fn start_live(view: &ViewFlags, options: RecordingOptions) -> Result<(Playback, SampleSource)> {
    let recorder = Recorder::new(options, view.redact).with_commands(view.sampling.commands);
    let collector = view.sampling.open_collector(CounterChoice::Uncore)?;
    let history = history::default_folder().map(|folder| HistorySource { folder, redact: view.redact });
    let playback = Playback::new(player_of(collector.blank_sample(), view), history);
    let propose = (!view.redact).then_some(balance::for_live_view as _);
    let source = LiveSource { collector, interval: view.sampling.interval(), recorder, propose };
    Ok((playback, SampleSource::Live(source.into())))
}

/// A file plays from its start, a history is paused at its end, and a pipe that is still open is followed.
fn open_player(replay: &Replay, redact: bool) -> Result<(Player, SampleSource)> {
    let name = || format!("--replay {}", replay.name());
    let is_pipe = |path: &&std::path::Path| replay.times.at.is_none() && replay::is_pipe(path);
    let (recording, pipe) = match replay.path.as_deref().filter(is_pipe) {
        Some(path) => replay::open_input(path).and_then(|input| Ok(pipe::read_start(input)?)).with_context(name)?,
        None => (replay.open()?, None),
    };
    let seek = match replay.times.at {
        Some(at) => Seek::To(at),
        None if recording.is_folder() => Seek::End,
        None => Seek::Resume,
    };
    let mut player = Player::replay(recording, redact).context(NO_SAMPLE)?;
    player.seek(seek, Instant::now()).context("--at")?;
    let Some(pipe) = pipe else { return Ok((player, SampleSource::Nothing)) };
    player.follow_pipe(Instant::now());
    Ok((player, SampleSource::Pipe(pipe)))
}

fn recorded_process(view: &ViewFlags, player: &mut Player) -> Result<Option<ProcessId>> {
    view.sampling
        .pids()
        .next()
        .map(|pid| machine::find_recorded(pid, &player.display_data().figures.sample))
        .transpose()
}
