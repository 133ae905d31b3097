//! Parses `xray_instr_map`, the section in which a compiler lists its sleds.
//!
//! The caller finds the section, so nothing here knows ELF. A function's entries are adjacent, and
//! XRay numbers the functions from 1 in the order in which they come.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

/// The name of the section.
pub const SECTION: &str = "xray_instr_map";
/// The version of entry that compilers write, and the first whose addresses count from their own
/// fields.
pub const VERSION: u8 = 2;

/// What a sled stands at, with its number in the map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A function's entry.
    Entry = 0,
    /// A return.
    Exit = 1,
    /// A jump to another function.
    Tail = 2,
    /// The entry of a function whose first argument is logged.
    EntryWithArgument = 3,
    /// A call of `__xray_customevent`.
    CustomEvent = 4,
    /// A call of `__xray_typedevent`.
    TypedEvent = 5,
}

impl Kind {
    fn from_number(number: u8) -> Option<Kind> {
        match number {
            0 => Some(Kind::Entry),
            1 => Some(Kind::Exit),
            2 => Some(Kind::Tail),
            3 => Some(Kind::EntryWithArgument),
            4 => Some(Kind::CustomEvent),
            5 => Some(Kind::TypedEvent),
            _ => None,
        }
    }

    /// Whether a call begins there.
    pub fn is_entry(self) -> bool {
        matches!(self, Kind::Entry | Kind::EntryWithArgument)
    }

    /// Whether a call ends there.
    pub fn is_exit(self) -> bool {
        matches!(self, Kind::Exit | Kind::Tail)
    }

    /// Whether the program logs an event there.
    pub fn is_event(self) -> bool {
        matches!(self, Kind::CustomEvent | Kind::TypedEvent)
    }
}

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Layout {
    address: U64,
    function: U64,
    kind: u8,
    always_instrument: u8,
    version: u8,
    reserved: [u8; 13],
}

const ENTRY_LEN: usize = 32;
const _: () = assert!(size_of::<Layout>() == ENTRY_LEN);

/// One entry of the map, of any version.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The sled's address.
    pub address: u64,
    /// Its function's address. Before [`VERSION`] it may be 0, for a relocation to fill in.
    pub function: u64,
    /// The address of the field that holds `function`, where such a relocation applies.
    pub function_field: u64,
    /// `None` for a kind that this release does not know.
    pub kind: Option<Kind>,
    /// The entry's version.
    pub version: u8,
    /// It is all zeros: a linker may pad between the maps of two object files.
    pub is_padding: bool,
}

/// The entries of a section that holds `bytes` and lies at `address`.
pub fn entries(address: u64, bytes: &[u8]) -> impl Iterator<Item = Entry> {
    bytes.as_chunks::<ENTRY_LEN>().0.iter().enumerate().map(move |(index, bytes)| {
        let layout: &Layout = zerocopy::transmute_ref!(bytes);
        let start = address.wrapping_add((index * ENTRY_LEN) as u64);
        let function_field = start.wrapping_add(std::mem::offset_of!(Layout, function) as u64);
        let resolve = |field: u64, value: U64| {
            if layout.version >= VERSION { field.wrapping_add(value.get()) } else { value.get() }
        };
        Entry {
            address: resolve(start, layout.address),
            function: resolve(function_field, layout.function),
            function_field,
            kind: Kind::from_number(layout.kind),
            version: layout.version,
            is_padding: *bytes == [0; ENTRY_LEN],
        }
    })
}

/// A place in the code that can be patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sled {
    /// Where it is.
    pub address: u64,
    /// Where its function starts.
    pub function: u64,
    /// What it stands at.
    pub kind: Kind,
}

/// The version of an entry whose sled may have another form than those of [`VERSION`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OtherVersion(pub u8);

/// The sleds of a section as [`entries`] takes it, less those of unknown kinds.
pub fn sleds(address: u64, bytes: &[u8]) -> Result<Vec<Sled>, OtherVersion> {
    let mut sleds = Vec::with_capacity(bytes.len() / ENTRY_LEN);
    for entry in entries(address, bytes) {
        let Some(kind) = entry.kind else { continue };
        if entry.is_padding {
            continue;
        }
        if entry.version != VERSION {
            return Err(OtherVersion(entry.version));
        }
        sleds.push(Sled { address: entry.address, function: entry.function, kind });
    }
    Ok(sleds)
}

/// The sleds of each function, in the order of XRay's ids.
pub fn functions(sleds: &[Sled]) -> impl Iterator<Item = &[Sled]> {
    sleds.chunk_by(|one, next| one.function == next.function)
}

/// Whether a function's calls can be recorded. One without an entry sled has only events.
pub fn has_entry(sleds: &[Sled]) -> bool {
    sleds.iter().any(|sled| sled.kind.is_entry())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(address: i64, function: i64, kind: u8, version: u8) -> Vec<u8> {
        let mut bytes = [address.to_le_bytes(), function.to_le_bytes()].concat();
        bytes.extend([kind, 0, version]);
        bytes.resize(ENTRY_LEN, 0);
        bytes
    }

    #[test]
    fn addresses_count_from_their_own_fields() {
        let padding = vec![0; ENTRY_LEN];
        let unknown_kind = entry(1, 1, 9, 2);
        let map = [entry(-0x100, -0x108, 0, 2), padding, unknown_kind, entry(-0x150, -0x168, 2, 2)];
        let expected = [
            Sled { address: 0xf00, function: 0xf00, kind: Kind::Entry },
            Sled { address: 0xf10, function: 0xf00, kind: Kind::Tail },
        ];
        assert_eq!(sleds(0x1000, &map.concat()).unwrap(), expected);
    }

    #[test]
    fn old_entries_are_read_but_not_patched() {
        let map = entry(0x510, 0x500, 1, 1);
        let old = entries(0x1000, &map).next().unwrap();
        assert_eq!((old.address, old.function, old.function_field), (0x510, 0x500, 0x1008));
        assert_eq!(sleds(0x1000, &map), Err(OtherVersion(1)));
    }
}
