//! The pieces that LLVM's coverage formats are made of. Each function takes its piece from the front.

use std::borrow::Cow;
use std::io::Read;

/// An unsigned LEB128 number.
pub fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut rest = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let number = gimli::leb128::read::unsigned(&mut rest).ok()?;
    *bytes = rest.slice();
    Some(number)
}

/// Such a number, that is a line, a column or an index.
pub fn small(bytes: &mut &[u8]) -> Option<u32> {
    number(bytes)?.try_into().ok()
}

/// Two lengths, and the bytes: compressed, unless the second is zero.
pub fn packed<'a>(bytes: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let (len, compressed_len) = (small(bytes)?, small(bytes)?);
    if compressed_len == 0 {
        return bytes.split_off(..len as usize).map(Cow::Borrowed);
    }
    let decoder = flate2::bufread::ZlibDecoder::new(bytes.split_off(..compressed_len as usize)?);
    let mut plain = Vec::new();
    decoder.take(len.into()).read_to_end(&mut plain).ok()?;
    Some(plain.into())
}

/// The hash by which records refer to a name, or to a list of files.
pub fn hash(bytes: &[u8]) -> u64 {
    u128::from_le_bytes(md5::compute(bytes).0) as u64
}
