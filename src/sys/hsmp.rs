//! HSMP, the mailbox of each socket's power firmware. The layout is that of the kernel's `asm/amd_hsmp.h`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::raw::check;

/// `_IOWR(0xF8, 0, struct hsmp_message)`.
const HSMP_IOCTL_CMD: u32 = 0xc02c_f800;

/// The messages that epyctop sends. None of them sets anything or takes an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum HsmpQuery {
    ProtocolVersion = 0x03,
    Power = 0x04,
    PowerLimit = 0x06,
    Prochot = 0x0b,
    FabricAndMemoryClock = 0x0f,
    ClockLimit = 0x10,
    DramBandwidth = 0x14,
    ClockLimitWithCause = 0x19,
}

#[repr(C)]
struct Message {
    id: u32,
    arguments: u16,
    replies: u16,
    words: [u32; 8],
    socket: u16,
}

const _: () = assert!(size_of::<Message>() == 44);

/// The driver refuses every message that sets something on a device that is open for reading only.
pub fn ask(socket: u16, query: HsmpQuery) -> io::Result<[u32; 2]> {
    let device = File::open("/dev/hsmp")?;
    let replies = if query == HsmpQuery::FabricAndMemoryClock { 2 } else { 1 };
    let mut message = Message { id: query as u32, arguments: 0, replies, words: [0; 8], socket };
    // SAFETY: the request encodes the size of `Message`, and the driver reads and writes only that.
    check(unsafe { libc::ioctl(device.as_raw_fd(), HSMP_IOCTL_CMD as _, &raw mut message) })?;
    Ok([message.words[0], message.words[1]])
}
