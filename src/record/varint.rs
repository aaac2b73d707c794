//! LEB128: seven bits to a byte, low bits first.

use super::FrameError;

pub fn put(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

pub fn take(bytes: &mut &[u8]) -> Result<u64, FrameError> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(FrameError::Damaged)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(FrameError::Damaged)
}

/// Zigzag coding, which keeps a small wrapped-around difference short too.
pub fn put_difference(bytes: &mut Vec<u8>, difference: u64) {
    put(bytes, difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned());
}

pub fn take_difference(bytes: &mut &[u8]) -> Result<u64, FrameError> {
    take(bytes).map(|zigzag| zigzag >> 1 ^ (zigzag & 1).wrapping_neg())
}
