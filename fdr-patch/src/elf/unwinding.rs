//! What the unwind tables say of a file's code: where each piece lies, where it has no frame, and where
//! exceptions land.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, DwEhPe, EhFrame, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Pointer, Reader, Register, UnwindSection,
};
use object::{Object, ObjectSection};

use super::file::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// How the address of a frame follows from a register.
#[derive(Clone, Copy, PartialEq)]
pub struct FrameRule {
    pub register: Register,
    pub offset: i64,
}

/// A function, or a part of one that the compiler has moved elsewhere.
pub struct Entry {
    pub addresses: Range<u64>,
    /// The stretches in which the stack is as at a call, in order.
    frameless: Vec<Range<u64>>,
    /// Whether the stack is so throughout.
    pub is_flat: bool,
    /// The address of its table of call sites.
    pub exception_table: Option<u64>,
    /// Whether a signal handler returns to it.
    pub is_signal_frame: bool,
}

impl Entry {
    /// Whether the stack is as at a call, just before the instruction at `address`.
    pub fn is_frameless_at(&self, address: u64) -> bool {
        let index = self.frameless.partition_point(|stretch| stretch.end <= address);
        self.frameless.get(index).is_some_and(|stretch| stretch.start <= address)
    }
}

/// Follows only the rule of the frame's address, which is several times faster than whole rows.
fn frameless(
    section: &EhFrame<Bytes<'_>>,
    bases: &BaseAddresses,
    entry: &FrameDescriptionEntry<Bytes<'_>>,
    at_call: FrameRule,
) -> gimli::Result<Vec<Range<u64>>> {
    const UNKNOWN: Register = Register(u16::MAX);
    let common = entry.cie();
    let scale = |factored: i64| factored.wrapping_mul(common.data_alignment_factor());
    let mut rule = FrameRule { register: UNKNOWN, offset: 0 };
    let mut remembered = Vec::new();
    let mut address = entry.initial_address();
    let mut stretches = Vec::new();
    for mut program in [common.instructions(section, bases), entry.instructions(section, bases)] {
        while let Some(instruction) = program.next()? {
            let start = address;
            match instruction {
                CallFrameInstruction::SetLoc { address: new } => address = new,
                CallFrameInstruction::AdvanceLoc { delta } => {
                    let bytes = common.code_alignment_factor().wrapping_mul(delta.into());
                    address = address.wrapping_add(bytes);
                }
                CallFrameInstruction::DefCfa { register, offset } => {
                    rule = FrameRule { register, offset: offset as i64 };
                }
                CallFrameInstruction::DefCfaSf { register, factored_offset } => {
                    rule = FrameRule { register, offset: scale(factored_offset) };
                }
                CallFrameInstruction::DefCfaRegister { register } => rule.register = register,
                CallFrameInstruction::DefCfaOffset { offset } => rule.offset = offset as i64,
                CallFrameInstruction::DefCfaOffsetSf { factored_offset } => {
                    rule.offset = scale(factored_offset);
                }
                CallFrameInstruction::DefCfaExpression { .. } => rule.register = UNKNOWN,
                CallFrameInstruction::RememberState => remembered.push(rule),
                CallFrameInstruction::RestoreState => {
                    rule = remembered.pop().ok_or(gimli::Error::PopWithEmptyStack)?;
                }
                _ => {}
            }
            if rule == at_call && start < address {
                stretches.push(start..address);
            }
        }
    }
    if rule == at_call {
        stretches.push(address..entry.end_address());
    }
    Ok(stretches)
}

/// The entries that can be read, in order of address. `at_call` is the CPU's rule at a function's start.
pub fn entries(elf: &Elf<'_>, at_call: FrameRule) -> Vec<Entry> {
    let Some(section) = elf.section_by_name(".eh_frame") else { return Vec::new() };
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let section = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    let mut entries = Vec::new();
    let mut all = section.entries(&bases);
    while let Ok(Some(next)) = all.next() {
        if let CieOrFde::Fde(partial) = next
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            && let Ok(frameless) = frameless(&section, &bases, &entry, at_call)
        {
            let frameless_len: u64 =
                frameless.iter().map(|own| own.end.saturating_sub(own.start)).sum();
            entries.push(Entry {
                addresses: entry.initial_address()..entry.end_address(),
                is_flat: frameless_len >= entry.len(),
                frameless,
                exception_table: match entry.lsda() {
                    Some(Pointer::Direct(address)) => Some(address),
                    _ => None,
                },
                is_signal_frame: entry.is_signal_trampoline(),
            });
        }
    }
    entries.retain(|entry| !entry.addresses.is_empty());
    entries.sort_by_key(|entry| entry.addresses.start);
    entries
}

/// Code out of which an exception is caught, or cleaned up after.
pub struct CallSite {
    pub addresses: Range<u64>,
    pub landing_pad: u64,
}

/// Reads a number, which may count from its own `address`.
fn encoded(bytes: &mut Bytes<'_>, encoding: DwEhPe, address: u64) -> gimli::Result<u64> {
    let value = match encoding.format() {
        gimli::DW_EH_PE_uleb128 => bytes.read_uleb128()?,
        gimli::DW_EH_PE_udata4 => bytes.read_u32()?.into(),
        gimli::DW_EH_PE_sdata4 => i64::from(bytes.read_i32()?) as u64,
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
            bytes.read_u64()?
        }
        _ => return Err(gimli::Error::UnknownPointerEncoding(encoding)),
    };
    let base = if encoding.application() == gimli::DW_EH_PE_pcrel { address } else { 0 };
    Ok(base.wrapping_add(value))
}

/// The call sites with a landing pad, in the Itanium C++ ABI's table at `address`, which has `bytes`, for
/// the code that starts at `start`.
pub fn call_sites(address: u64, bytes: &[u8], start: u64) -> gimli::Result<Vec<CallSite>> {
    let mut bytes = Bytes::new(bytes, LittleEndian);
    let pads_from = match DwEhPe(bytes.read_u8()?) {
        gimli::DW_EH_PE_omit => start,
        encoding => encoded(&mut bytes, encoding, address.wrapping_add(1))?,
    };
    let has_types = DwEhPe(bytes.read_u8()?) != gimli::DW_EH_PE_omit;
    if has_types {
        bytes.read_uleb128()?;
    }
    let encoding = DwEhPe(bytes.read_u8()?);
    let len = bytes.read_uleb128()?;
    let mut table = bytes.split(len as usize)?;
    let mut sites = Vec::new();
    while !table.is_empty() {
        let first = start.wrapping_add(encoded(&mut table, encoding, 0)?);
        let end = first.wrapping_add(encoded(&mut table, encoding, 0)?);
        let pad = encoded(&mut table, encoding, 0)?;
        let _action = table.read_uleb128()?;
        if pad != 0 {
            sites
                .push(CallSite { addresses: first..end, landing_pad: pads_from.wrapping_add(pad) });
        }
    }
    Ok(sites)
}
