//! A file's bytes by their address, and where its functions begin and end.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind, elf};

use super::file::Elf;

struct Segment {
    addresses: Range<u64>,
    offset: u64,
    is_code: bool,
}

/// The loaded parts of a file.
pub struct Contents<'a> {
    file: &'a [u8],
    segments: Vec<Segment>,
}

impl<'a> Contents<'a> {
    pub fn new(elf: &Elf<'a>) -> Contents<'a> {
        let endian = elf.endian();
        let mut segments = Vec::new();
        for header in elf.elf_program_headers() {
            if header.p_type(endian) == elf::PT_LOAD {
                let start = header.p_vaddr(endian);
                segments.push(Segment {
                    addresses: start..start.saturating_add(header.p_filesz(endian)),
                    offset: header.p_offset(endian),
                    is_code: header.p_flags(endian).contains(elf::PF_X),
                });
            }
        }
        Contents { file: elf.data(), segments }
    }

    fn locate(&self, address: u64) -> Option<(&Segment, usize)> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let offset = segment.offset.checked_add(address - segment.addresses.start)?;
        Some((segment, usize::try_from(offset).ok()?))
    }

    /// Where in the file `address` is, if it can be executed.
    pub fn offset_of_code(&self, address: u64) -> Option<usize> {
        let (segment, offset) = self.locate(address)?;
        segment.is_code.then_some(offset)
    }

    /// The bytes from `address` to the end of its segment. Empty if it is in none.
    pub fn from(&self, address: u64) -> &'a [u8] {
        let bytes = self.locate(address).and_then(|(segment, offset)| {
            self.file.get(offset..)?.get(..usize::try_from(segment.addresses.end - address).ok()?)
        });
        bytes.unwrap_or_default()
    }
}

/// The addresses that the loader stores in a file's data, sorted by where it stores them.
pub struct Pointers(Vec<(u64, u64)>);

impl Pointers {
    /// `relative` is the CPU's relocation that adds the object's bias.
    pub fn new(elf: &Elf<'_>, relative: elf::RelocationType) -> Pointers {
        let mut pointers: Vec<_> = relocations(elf, relative).collect();
        pointers.sort_unstable();
        Pointers(pointers)
    }

    /// The pointer at `address`. Where no relocation has it, the file itself does.
    pub fn at(&self, address: u64, contents: &Contents<'_>) -> Option<u64> {
        match self.0.binary_search_by_key(&address, |&(place, _)| place) {
            Ok(index) => Some(self.0[index].1),
            Err(_) => contents.from(address).first_chunk().copied().map(u64::from_le_bytes),
        }
    }
}

/// The place and the addend of each dynamic relocation of one type.
pub fn relocations(elf: &Elf<'_>, r_type: elf::RelocationType) -> impl Iterator<Item = (u64, u64)> {
    let tables = elf.elf_section_table().iter().filter_map(|section| {
        object::read::elf::SectionHeader::rela(section, elf.endian(), elf.data()).ok()?
    });
    tables
        .flat_map(|(entries, _)| entries)
        .filter(move |entry| entry.r_type(elf.endian(), false) == r_type)
        .map(|entry| (entry.r_offset.get(elf.endian()), entry.r_addend.get(elf.endian()) as u64))
}

/// The addresses of each function, or of each part of one that the compiler has split.
pub struct Extents<'a, 'data> {
    elf: &'a Elf<'data>,
    /// Sorted. Read only for a function that has no unwind table.
    symbols: OnceCell<Vec<Range<u64>>>,
}

impl<'a, 'data> Extents<'a, 'data> {
    pub fn new(elf: &'a Elf<'data>) -> Self {
        Extents { elf, symbols: OnceCell::new() }
    }

    /// The extent that holds `address`, if an unwind table or a symbol tells.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        self.by_unwind_table(address).or_else(|| self.by_symbol(address))
    }

    fn by_unwind_table(&self, address: u64) -> Option<Range<u64>> {
        let index = self.elf.section_by_name(".eh_frame_hdr")?;
        let frames = self.elf.section_by_name(".eh_frame")?;
        let bases = BaseAddresses::default()
            .set_eh_frame_hdr(index.address())
            .set_eh_frame(frames.address());
        let index = EhFrameHdr::new(index.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
        let frames = EhFrame::new(frames.data().ok()?, LittleEndian);
        let entry =
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset);
        entry.ok().map(|entry| entry.initial_address()..entry.end_address())
    }

    fn by_symbol(&self, address: u64) -> Option<Range<u64>> {
        let symbols = self.symbols.get_or_init(|| {
            let mut extents: Vec<_> = (self.elf.symbols().chain(self.elf.dynamic_symbols()))
                .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
                .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
                .collect();
            extents.sort_unstable_by_key(|extent| extent.start);
            extents
        });
        let before = &symbols[..symbols.partition_point(|extent| extent.start <= address)];
        before.last().filter(|extent| extent.contains(&address)).cloned()
    }
}
