//! `epyctop` on a terminal: live, replaying, or on a sysroot.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::args::Args;
use super::machine::{self, Machine};
use crate::collect::process::{ProcessFolder, unusable_proc};
use crate::feed::{Player, Recorder, Seek};
use crate::ids::ProcessId;
use crate::record::RecordingOptions;
use crate::sample::{Redactor, Sample};
use crate::tui::{self, LiveSource, Settings, Theme};

pub fn run(args: &Args) -> Result<()> {
    let standing =
        |sample: Sample| Player::live(Redactor::apply(args.redact.then(Redactor::default).as_mut(), Arc::new(sample)));
    let (player, sampler, process, read_only) = match args.machine() {
        Machine::Recording(path) => {
            let (player, process) = replay(path, args)?;
            (player, None, process, Some("this is a recording, and its processes are not here"))
        }
        Machine::Sysroot(path) => {
            (standing(machine::open_sysroot(path)?.0), None, None, Some("a sysroot is another machine's files"))
        }
        Machine::Live => {
            let notes = RecordingOptions::here(args.sampling.find_pids()?);
            let process = args.sampling.pids().next().map(ProcessFolder::find).transpose()?.map(|folder| folder.id());
            let collector = args.sampling.open_collector()?;
            let player = standing(collector.blank_sample());
            let sampler =
                LiveSource { collector, interval: args.sampling.interval, recorder: Recorder::new(notes, args.redact) };
            (
                player,
                Some(sampler),
                process,
                args.read_only.then_some("epyctop was started with --read-only").or_else(unusable_proc),
            )
        }
    };
    let settings =
        Settings { theme: Theme::from_environment(args.ascii), zone: player.zone().clone(), read_only, process };
    let player =
        tui::run(player, sampler, settings).context("cannot run the live view; --snapshot needs no terminal")?;
    if let Some(path) = &args.replay {
        machine::warn_of_losses(path, player.recording().losses());
    }
    Ok(())
}

/// It plays from the start, or waits at `--at`.
fn replay(path: &Path, args: &Args) -> Result<(Player, Option<ProcessId>)> {
    let mut player = Player::replay(machine::open_recording(path)?, args.redact).context("no sample is whole")?;
    player.seek(args.at.map_or(Seek::Resume, Seek::To), Instant::now()).map_err(anyhow::Error::msg).context("--at")?;
    let process =
        args.sampling.pids().next().map(|pid| machine::find_recorded(pid, &player.display_data().figures.sample));
    Ok((player, process.transpose()?))
}
