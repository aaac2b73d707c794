//! The loop that joins the screen's state to the terminal, the sampler and the worker that pins.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use crossterm::event::Event as Input;

use super::app::{App, Effect, Settings};
use super::events::{self, Event};
use super::terminal::Screen;
use crate::collect::Collector;
use crate::feed::{Demand, Live, Player, Update};
use crate::place::Worker;
use crate::sample::{Redactor, Sample};

/// Where the samples come from.
pub enum Supply {
    Live {
        collector: Box<Collector>,
        interval: Duration,
    },
    /// One instant, from a sysroot.
    Still(Sample),
}

pub fn run(supply: Supply, settings: Settings, mut redactor: Option<Redactor>) -> io::Result<()> {
    let (sender, inbox) = events::queue();
    events::watch_signals(sender.clone())?;
    let (first, live) = match supply {
        Supply::Still(sample) => (Redactor::apply(redactor.as_mut(), Arc::new(sample)), None),
        Supply::Live { collector, interval } => {
            let first = Redactor::apply(redactor.as_mut(), Arc::new(collector.blank_sample()));
            let sender = sender.clone();
            let deliver = move |update: Update| {
                let _ = sender.send(Event::Sampled(update.map(|sample| Redactor::apply(redactor.as_mut(), sample))));
            };
            (first, Some(Live::start(*collector, interval, Demand::default(), deliver)?))
        }
    };
    let screen = Screen::open()?;
    events::watch_terminal(&sender)?;
    let worker = Worker::start(move |done| drop(sender.send(Event::Placed(done))))?;
    let player = Player::new(first);
    let app = App::new(settings, player.moment(), screen.size());
    let mut session = Session { app, screen, player, live, worker, demand: Demand::default() };
    let result = session.serve(&inbox);
    drop((inbox, session.screen, session.live));
    session.worker.finish();
    // Once the terminal is gone, a failure to write to it is the normal end.
    result.or_else(|error| if error.raw_os_error() == Some(libc::EIO) { Ok(()) } else { Err(error) })
}

struct Session {
    app: App,
    screen: Screen,
    player: Player,
    live: Option<Live>,
    worker: Worker,
    demand: Demand,
}

impl Session {
    fn serve(&mut self, inbox: &Receiver<Event>) -> io::Result<()> {
        loop {
            self.screen.draw(&self.app)?;
            let demand = self.app.demand();
            if let Some(live) = self.live.as_ref().filter(|_| demand != self.demand) {
                self.demand = demand.clone();
                live.demand(demand);
            }
            // All that is waiting is handled before the next frame, so that a held key builds up no lag.
            for event in [inbox.recv().unwrap_or(Event::End)].into_iter().chain(inbox.try_iter().take(256)) {
                if self.handle(event)?.is_break() {
                    return Ok(());
                }
            }
        }
    }

    fn handle(&mut self, event: Event) -> io::Result<ControlFlow<()>> {
        let effect = match event {
            Event::End => Some(Effect::Quit),
            Event::Continued => Some(Effect::Repaint),
            Event::Input(Input::Resize(..)) => {
                self.screen.resize()?;
                self.tell_size();
                None
            }
            Event::Input(input) => self.app.handle(&input),
            Event::Sampled(update) => {
                self.player.receive(update);
                (!self.app.is_paused()).then_some(Effect::Resume)
            }
            Event::Placed(done) => {
                self.app.report(done);
                self.live.iter().for_each(Live::amend);
                None
            }
        };
        match effect {
            None => {}
            Some(Effect::Quit) => return Ok(ControlFlow::Break(())),
            Some(Effect::Suspend) => self.screen.suspend().map(|()| self.tell_size())?,
            Some(Effect::Repaint) => self.screen.repaint().map(|()| self.tell_size())?,
            Some(Effect::Resume) => self.app.show(self.player.moment()),
            Some(Effect::Pin(plan)) => self.worker.pin(plan),
            Some(Effect::Undo) => self.worker.undo(),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn tell_size(&mut self) {
        let size = self.screen.size();
        self.app.handle(&Input::Resize(size.width, size.height));
    }
}
