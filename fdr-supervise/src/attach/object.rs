//! An executable or a library that another process has loaded. Addresses here are that process's.
//!
//! All but the full symbol table is found by the program headers, so a file that has been replaced on disk can
//! be read from the process's memory.

use std::fs::File;
use std::ops::{Deref, Range};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fdr_writer::interface::system::PAGE;
use memmap2::Mmap;
use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::read::StringTable;
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader, Sym};
use object::{LittleEndian, pod};

use crate::process::{Mapping, Memory, Task};

type Header = FileHeader64<LittleEndian>;
const ENDIAN: LittleEndian = LittleEndian;
/// The most of an object that is copied out of the process.
const LONGEST_COPY: u64 = 1 << 30;

type Bytes = Box<dyn Deref<Target = [u8]> + Send + Sync>;

pub struct Object {
    pub path: PathBuf,
    pub bias: u64,
    pub addresses: Range<u64>,
    segments: Vec<ProgramHeader64<LittleEndian>>,
    /// Laid out as in its file.
    bytes: Bytes,
}

/// The file at `path`, if it starts with `first_page`.
fn map(path: &Path, first_page: &[u8]) -> Option<Bytes> {
    // The process decides what is there, and it may be a pipe or a device.
    if !path.metadata().ok()?.is_file() {
        return None;
    }
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
        .ok()?;
    // SAFETY: a file that is being run does not change, and the command outlives its truncation.
    let bytes = unsafe { Mmap::map(&file) }.ok()?;
    bytes.starts_with(first_page).then(|| Box::new(bytes) as Bytes)
}

fn copy(memory: &Memory, bias: u64, loaded: &[&ProgramHeader64<LittleEndian>]) -> Option<Bytes> {
    let mut bytes = Vec::new();
    for segment in loaded {
        let (start, len) = segment.file_range(ENDIAN);
        let end = start.checked_add(len).filter(|&end| end <= LONGEST_COPY)? as usize;
        bytes.resize(end.max(bytes.len()), 0);
        memory
            .read_into(bias.wrapping_add(segment.p_vaddr(ENDIAN)), &mut bytes[start as usize..end])
            .ok()?;
    }
    Some(Box::new(bytes))
}

impl Object {
    /// The one whose first page is in `mapping`, if that is an object's.
    pub fn at(mapping: &Mapping, task: Task, memory: &Memory) -> Option<Object> {
        let Range { start, end } = mapping.addresses;
        let first_page: [u8; PAGE] = memory.read(start).ok()?;
        let header = Header::parse(&first_page[..]).ok()?;
        let segments = header.program_headers(ENDIAN, &first_page[..]).ok()?.to_vec();
        let loaded: Vec<_> =
            segments.iter().filter(|one| one.p_type(ENDIAN) == elf::PT_LOAD).collect();
        let (first, last) = (loaded.first()?, loaded.last()?);
        let bias = start.wrapping_sub(first.p_vaddr(ENDIAN) & !(PAGE as u64 - 1));
        let addresses =
            start..bias.wrapping_add(last.p_vaddr(ENDIAN)).wrapping_add(last.p_memsz(ENDIAN));

        let paths = [
            task.path(&format!("map_files/{start:x}-{end:x}")),
            task.path("exe"),
            task.path("root").join(mapping.path.strip_prefix("/").unwrap_or(&mapping.path)),
        ];
        let headers = &first_page[..PAGE.min(first.p_filesz(ENDIAN) as usize)];
        let file = paths.iter().find_map(|path| map(path, headers));
        let bytes = file.or_else(|| copy(memory, bias, &loaded))?;
        Some(Object { path: mapping.path.clone(), bias, addresses, segments, bytes })
    }

    fn segments(
        &self,
        kind: elf::ProgramType,
    ) -> impl Iterator<Item = &ProgramHeader64<LittleEndian>> {
        self.segments.iter().filter(move |segment| segment.p_type(ENDIAN) == kind)
    }

    fn start_of(&self, segment: &ProgramHeader64<LittleEndian>) -> u64 {
        self.bias.wrapping_add(segment.p_vaddr(ENDIAN))
    }

    /// What its file has from `address` to the end of that segment.
    pub fn from(&self, address: u64) -> Option<&[u8]> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let offset = address.checked_sub(self.start_of(segment))? as usize;
            segment
                .data(ENDIAN, &self.bytes[..])
                .ok()?
                .get(offset..)
                .filter(|rest| !rest.is_empty())
        })
    }

    /// Where its code first has these bytes.
    pub fn find_code(&self, wanted: &[u8]) -> Option<u64> {
        let mut code =
            self.segments(elf::PT_LOAD).filter(|one| one.p_flags(ENDIAN).contains(elf::PF_X));
        code.find_map(|segment| {
            let offset = memchr::memmem::find(segment.data(ENDIAN, &self.bytes[..]).ok()?, wanted)?;
            Some(self.start_of(segment).wrapping_add(offset as u64))
        })
    }

    /// The address of the index of its unwind tables.
    pub fn unwind_index(&self) -> Option<u64> {
        self.segments(elf::PT_GNU_EH_FRAME).next().map(|segment| self.start_of(segment))
    }

    pub fn tls_len(&self) -> u64 {
        self.segments(elf::PT_TLS).next().map_or(0, |segment| segment.p_memsz(ENDIAN))
    }

    fn dynamic_symbols(&self) -> Option<(&[Sym64<LittleEndian>], StringTable<'_>)> {
        let entries =
            self.segments(elf::PT_DYNAMIC).next()?.dynamic(ENDIAN, &self.bytes[..]).ok()??;
        let table = |tag| {
            let address = entries.iter().find(|entry| entry.d_tag(ENDIAN) == tag)?.d_val(ENDIAN);
            // In memory, the loader has added the bias.
            self.from(address.wrapping_add(self.bias)).or_else(|| self.from(address))
        };
        let count = match table(elf::DT_GNU_HASH) {
            Some(hashes) => {
                GnuHashTable::<Header>::parse(ENDIAN, hashes).ok()?.symbol_table_length(ENDIAN)?
            }
            None => {
                HashTable::<Header>::parse(ENDIAN, table(elf::DT_HASH)?).ok()?.symbol_table_length()
            }
        };
        let (symbols, _) = pod::slice_from_bytes(table(elf::DT_SYMTAB)?, count as usize).ok()?;
        let strings = table(elf::DT_STRTAB)?;
        Some((symbols, StringTable::new(strings, 0, strings.len() as u64)))
    }

    fn all_symbols(&self) -> Option<(&[Sym64<LittleEndian>], StringTable<'_>)> {
        let bytes = &self.bytes[..];
        let sections = Header::parse(bytes).ok()?.sections(ENDIAN, bytes).ok()?;
        let table = sections.symbols(ENDIAN, bytes, elf::SHT_SYMTAB).ok()?;
        Some((table.symbols(), table.strings()))
    }

    fn defined<'a>(
        &self,
        table: Option<(&'a [Sym64<LittleEndian>], StringTable<'a>)>,
    ) -> impl Iterator<Item = (&'a [u8], u64)> {
        let (symbols, strings) = table.unwrap_or_default();
        symbols.iter().filter(|symbol| !symbol.is_undefined(ENDIAN)).filter_map(move |symbol| {
            Some((
                symbol.name(ENDIAN, strings).ok()?,
                self.bias.wrapping_add(symbol.st_value(ENDIAN)),
            ))
        })
    }

    /// The name and the address of all that it offers to other objects.
    pub fn exports(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.defined(self.dynamic_symbols())
    }

    /// The same of all that has a symbol.
    pub fn symbols(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.defined(self.all_symbols()).chain(self.exports())
    }
}
