//! Detects a compression format by its magic bytes, not by the file name, and decompresses the stream.

use std::io::{self, BufReader, Cursor, Read};

/// `xz -9` needs 65 MiB.
const XZ_MEMORY_KIB: u32 = 256 << 10;
/// The window size of `zstd --long=31`. Only the part of the window that is unpacked takes memory.
const ZSTD_WINDOW_LOG: u32 = 31;

/// The first `length` bytes, and a reader that still starts with them. Pipes cannot seek back.
pub fn peek(mut input: impl Read, length: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    input.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

fn recognise(head: &[u8]) -> Option<Compression> {
    match head {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Compression::Bzip2),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Compression::Xz),
        // pzstd output starts with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
        _ => None,
    }
}

pub fn is_compressed(head: &[u8]) -> bool {
    recognise(head).is_some()
}

/// Decompresses `input` if needed. Every decoder accepts concatenated streams, which parallel compressors write.
pub fn decompress<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    // Boxed, so that all callers share one copy of each decoder.
    let (head, input) = peek(Box::new(input) as Box<dyn Read + 'a>, 6)?;
    let input = BufReader::new(input);
    Ok(match recognise(&head) {
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        Some(Compression::Xz) => Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, XZ_MEMORY_KIB)),
        Some(Compression::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        None => Box::new(input),
    })
}
