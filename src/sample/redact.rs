//! Replaces names in the samples themselves, so that no output can leak one.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Cgroup, Host, Process, Sample, vcpu_number};
use crate::text::Text;

/// Gives one name the same stand-in every time. Stand-ins are counted, not hashed, so no guess can be tested.
#[derive(Default)]
pub struct Redactor {
    stand_ins: HashMap<&'static str, HashMap<Text, Text>>,
}

impl Redactor {
    /// Passes the sample through where there is no redactor.
    pub fn apply(redactor: Option<&mut Self>, sample: Arc<Sample>) -> Arc<Sample> {
        redactor.map_or_else(|| Arc::clone(&sample), |redactor| Arc::new(redactor.redact(&sample)))
    }

    fn redact(&mut self, sample: &Sample) -> Sample {
        let host = Host { name: sample.host.name.as_ref().map(|_| "host".into()), ..Host::clone(&sample.host) };
        let processes = sample.processes.iter().map(|process| Arc::new(self.redact_process(process))).collect();
        let mut system = sample.system.clone();
        if let Some(activity) = system.activity.as_mut().filter(|activity| !activity.limited_cgroups.is_empty()) {
            for cgroup in &mut Arc::make_mut(activity).limited_cgroups {
                cgroup.path = self.stand_in("/cgroup", &cgroup.path);
            }
        }
        Sample { host: Arc::new(host), processes, system, ..sample.clone() }
    }

    fn redact_process(&mut self, original: &Process) -> Process {
        let mut process = original.clone();
        process.name = self.stand_in("process", &original.name);
        process.user = self.stand_in("user", &original.user);
        if let Some(guest) = process.guest.as_mut().map(Arc::make_mut) {
            guest.name = guest.name.as_ref().map(|name| self.stand_in("guest", name));
        }
        if let Some(detail) = process.detail.as_mut().map(Arc::make_mut) {
            // The name of a vCPU says nothing but its number.
            for thread in detail.threads.iter_mut().filter(|thread| vcpu_number(&thread.name).is_none()) {
                let is_namesake = thread.name == original.name;
                thread.name = if is_namesake { process.name.clone() } else { self.stand_in("thread", &thread.name) };
            }
            // The path of a cgroup names services, users and guests.
            if let Some(Cgroup { path, cpus: _, limits }) = &mut detail.cgroup {
                let paths = [path].into_iter().chain(limits.iter_mut().map(|limit| &mut limit.path));
                for path in paths.filter(|path| &***path != "/") {
                    *path = self.stand_in("/cgroup", path);
                }
            }
        }
        process
    }

    fn stand_in(&mut self, kind: &'static str, name: &Text) -> Text {
        let known = self.stand_ins.entry(kind).or_default();
        let number = known.len() + 1;
        known.entry(name.clone()).or_insert_with(|| format!("{kind}-{number}").into()).clone()
    }
}
