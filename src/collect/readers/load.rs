//! `/proc/uptime` and `/proc/loadavg`.

use procfs::{FromRead, LoadAverage, Uptime};

use crate::collect::reader::ReadContext;
use crate::sample::{HostLoad, Sample};
use crate::sysfs::SysFs;

pub fn add_load(context: &ReadContext<'_>, sample: &mut Sample) {
    sample.system.load = read(context.sysfs);
}

fn read(sysfs: &SysFs) -> Option<HostLoad> {
    let Uptime { uptime, .. } = Uptime::from_read(sysfs.text("proc/uptime")?.as_bytes()).ok()?;
    let LoadAverage { one, five, fifteen, .. } = LoadAverage::from_read(sysfs.text("proc/loadavg")?.as_bytes()).ok()?;
    let hundredths = [one, five, fifteen].map(|average| (f64::from(average) * 100.0).round() as u32);
    Some(HostLoad { uptime_seconds: uptime as u64, hundredths })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_files_are_needed() {
        let of = |loadavg| read(&SysFs::of([("proc/uptime", "3542400.71 99.10\n"), ("proc/loadavg", loadavg)]));
        let load = HostLoad { uptime_seconds: 3_542_400, hundredths: [6607, 29, 76_800] };
        assert_eq!([of("66.07 0.29 768.00 3/1207 4121\n"), of("66.07\n")], [Some(load), None]);
    }
}
