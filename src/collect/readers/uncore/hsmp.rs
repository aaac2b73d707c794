//! Each socket's limits, from `/dev/hsmp` or else from the sysfs files of Linux 6.16 and later.

use std::collections::BTreeSet;
use std::io;

use crate::collect::access::SourceError;
use crate::collect::reader::ReadContext;
use crate::sample::{LimitCause, SocketLimits};
use crate::sys::hsmp::HsmpQuery;
use crate::sysfs::SysFs;
use crate::topology::Level;

const PLATFORM_DIR: &str = "sys/devices/platform";
/// As the driver prints them, in the order of their bits.
const CAUSE_NAMES: [&str; 8] =
    ["cHTC-Active", "PROCHOT", "TDC limit", "PPT Limit", "OPN Max", "Reliability Limit", "APML Agent", "HSMP Agent"];
const FIRST_PROTOCOL_WITH_CAUSES: u32 = 5;

#[derive(Default)]
pub struct HsmpReader {
    protocol: Option<u32>,
    /// They are not sent again, because the driver logs each refusal.
    refused: BTreeSet<HsmpQuery>,
}

impl HsmpReader {
    pub fn read(&mut self, context: &ReadContext<'_>) -> Result<Vec<SocketLimits>, SourceError> {
        let topology = context.topology;
        let read_socket = |socket| {
            let package = topology.kernel_id(socket).unwrap_or(socket.number());
            let limits =
                self.ask_all(package, context).or_else(|error| from_sysfs(context.sysfs, package).ok_or(error));
            Ok(SocketLimits { socket: socket.number(), ..limits.map_err(|error| explain(&error, context))? })
        };
        topology.parts(Level::Socket).map(read_socket).collect()
    }

    fn ask_all(&mut self, package: u32, context: &ReadContext<'_>) -> io::Result<SocketLimits> {
        let access = context.access.ok_or(io::ErrorKind::NotFound)?;
        let package = package as u16;
        let protocol = match self.protocol {
            Some(protocol) => protocol,
            None => *self.protocol.insert(access.hsmp(package, HsmpQuery::ProtocolVersion)?[0]),
        };
        let mut ask = |query| {
            if self.refused.contains(&query) {
                Ok(None)
            } else {
                access.hsmp(package, query).map(Some).or_else(|error| {
                    let is_refusal = matches!(error.raw_os_error(), Some(libc::ENOMSG | libc::EINVAL));
                    if is_refusal && self.refused.insert(query) { Ok(None) } else { Err(error) }
                })
            }
        };
        let clocks = ask(HsmpQuery::FabricAndMemoryClock)?;
        let mut word = |query| ask(query).map(|reply| reply.map(|[first, _]| first));
        let with_cause =
            if protocol >= FIRST_PROTOCOL_WITH_CAUSES { word(HsmpQuery::ClockLimitWithCause)? } else { None };
        let limit_mhz = with_cause.map_or_else(|| word(HsmpQuery::ClockLimit), |word| Ok(Some(word >> 16)))?;
        let dram = word(HsmpQuery::DramBandwidth)?.filter(|word| word >> 20 > 0);
        Ok(SocketLimits {
            socket: 0,
            milliwatts: word(HsmpQuery::Power)?.filter(is_set),
            limit_milliwatts: word(HsmpQuery::PowerLimit)?.filter(is_set),
            limit_mhz: limit_mhz.filter(is_set),
            cause_bits: with_cause.map(|word| word as u16),
            is_prochot: word(HsmpQuery::Prochot)?.map(|word| word & 1 == 1),
            fabric_mhz: clocks.map(|[fabric, _]| fabric).filter(is_set),
            memory_mhz: clocks.map(|[_, memory]| memory).filter(is_set),
            dram_peak: dram.map(|word| word >> 20),
            dram_used: dram.map(|word| word >> 8 & 0xfff),
        })
    }
}

/// Firmware answers 0 for what it does not know.
fn is_set(value: &u32) -> bool {
    *value > 0
}

fn acpi_devices(sysfs: &SysFs) -> impl Iterator<Item = String> {
    sysfs.list(PLATFORM_DIR).into_iter().filter(|name| name.starts_with("AMDI0097:"))
}

/// Each socket has an ACPI device, whose UID is `ID` and the socket's number.
fn from_sysfs(sysfs: &SysFs, package: u32) -> Option<SocketLimits> {
    let socket_of = |folder: &str| sysfs.text(&format!("{folder}/firmware_node/uid"))?.strip_prefix("ID")?.parse().ok();
    let folder = acpi_devices(sysfs)
        .map(|name| format!("{PLATFORM_DIR}/{name}"))
        .find(|folder| socket_of(folder) == Some(package))?;
    let number = |name: &str| sysfs.parse::<u32>(&format!("{folder}/{name}"));
    let hwmon = sysfs.list(&format!("{folder}/hwmon")).pop().unwrap_or_default();
    let milliwatts = |name| number(&format!("hwmon/{hwmon}/{name}")).map(|microwatts| microwatts / 1000).filter(is_set);
    let causes = sysfs.text(&format!("{folder}/pwr_current_active_freq_limit_source"));
    let bits = |text: String| {
        LimitCause::ALL.iter().zip(CAUSE_NAMES).filter(|(_, name)| text.contains(name)).map(|(it, _)| it.bit()).sum()
    };
    let limits = SocketLimits {
        socket: 0,
        milliwatts: milliwatts("power1_input"),
        limit_milliwatts: milliwatts("power1_cap"),
        limit_mhz: number("pwr_current_active_freq_limit").or_else(|| number("cclk_freq_limit_input")).filter(is_set),
        cause_bits: causes.map(bits),
        is_prochot: number("prochot_status").map(|status| status == 1),
        fabric_mhz: number("fclk_input").filter(is_set),
        memory_mhz: number("mclk_input").filter(is_set),
        dram_peak: number("ddr_max_bw").filter(is_set),
        dram_used: number("ddr_utilised_bw_input"),
    };
    (limits != SocketLimits::default()).then_some(limits)
}

fn explain(error: &io::Error, context: &ReadContext<'_>) -> SourceError {
    let processor = context.topology.processor();
    match error.kind() {
        io::ErrorKind::NotFound if !processor.is_amd() || processor.family < 0x19 => context.not_supported("HSMP"),
        io::ErrorKind::NotFound => SourceError::new("there is no /dev/hsmp", Some(load_remedy(context))),
        io::ErrorKind::PermissionDenied => SourceError::denial("/dev/hsmp is denied", "let the service read /dev/hsmp"),
        io::ErrorKind::ResourceBusy => SourceError::new("the firmware is busy, and is asked again next time", None),
        _ => SourceError::new(format!("/dev/hsmp failed: {error}"), Some("enable HSMP in the BIOS")),
    }
}

/// Kernels that have `hsmp_acpi` refuse `amd_hsmp` beside an ACPI device, and on processors after the first Turin.
fn load_remedy(context: &ReadContext<'_>) -> &'static str {
    let processor = context.topology.processor();
    if acpi_devices(context.sysfs).next().is_some() {
        "run modprobe hsmp_acpi, or amd_hsmp if the kernel lacks that"
    } else if (processor.family, processor.model) >= (0x1a, 0x10) {
        "run modprobe hsmp_acpi, or amd_hsmp if the kernel lacks that, and enable HSMP in the BIOS"
    } else {
        "run modprobe amd_hsmp, and enable HSMP in the BIOS"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sysfs_files_of_a_socket_are_found_by_its_uid() {
        let files = [
            ("firmware_node/uid", "ID01\n"),
            ("hwmon/hwmon3/power1_cap", "400000000\n"),
            ("ddr_max_bw", "460\n"),
            ("pwr_current_active_freq_limit", "2500\n"),
            ("pwr_current_active_freq_limit_source", "TDC limit\nPPT Limit\n"),
        ];
        let sysfs = SysFs::of(files.map(|(name, text)| (format!("{PLATFORM_DIR}/AMDI0097:00/{name}"), text)));
        let limits = from_sysfs(&sysfs, 1).unwrap();
        assert_eq!(
            [limits.limit_milliwatts, limits.dram_peak, limits.limit_mhz, limits.fabric_mhz],
            [Some(400_000), Some(460), Some(2500), None]
        );
        assert_eq!(
            (limits.causes(), from_sysfs(&sysfs, 0)),
            (Some(vec![LimitCause::Current, LimitCause::Power]), None)
        );
    }
}
