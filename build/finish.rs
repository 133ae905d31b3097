//! Makes libfdr a guest that no program notices, in ways that rustc has no option for.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, elf};

use crate::{Result, make_archive, run, tool, write_if_changed};

/// libfdr's state goes with its data, which a file backs. Redis, when it crashes, tests all other
/// memory by overwriting it, from functions that are being recorded.
const NO_BSS: &str =
    "SECTIONS { .data.zeros : { KEEP(*(.data)) *(.bss .bss.*) BYTE(0) } } INSERT AFTER .data;\n";

/// The functions that libfdr.so stands in front of. In a static program they would displace the ones
/// that they have to call.
const ONLY_IN_SHARED: &str = "_Unwind_Find_FDE execl execle execlp execv execve execveat execvp \
    execvpe fexecve popen posix_spawn posix_spawnp system";
/// What libfdr.a defines, and a program may too.
const REPLACEABLE: &str = "__asan_default_options clone dlclose mprotect";

/// rustc's arguments for linking libfdr.so. The files that they name are written to `dir`.
pub fn link_args(dir: &Path) -> Result<Vec<OsString>> {
    // Needing libgcc_s would keep a plugin from bringing its own, so the linker finds this one first.
    write_if_changed(&dir.join("libgcc_s.so"), "INPUT(-lgcc_eh)\n")?;
    write_if_changed(&dir.join("no-bss.ld"), NO_BSS)?;
    let joined = |flag: &str, path: &Path| [flag.as_ref(), path.as_os_str()].into_iter().collect();
    Ok(vec![
        joined("-Lnative=", dir),
        joined("-Clink-arg=-T", &dir.join("no-bss.ld")),
        // Lazy binding would enter the dynamic linker from a signal handler, and patched code points
        // into the library for as long as the process lives.
        "-Clink-arg=-Wl,-soname,libfdr.so,-z,now,-z,nodelete".into(),
    ])
}

/// Lets musl's loader load libfdr.so, which then stays idle. A child with that C library inherits
/// `LD_PRELOAD`, and would not start if an import or a needed library were missing.
pub fn shared(mut library: Vec<u8>) -> Result<Vec<u8>> {
    let original = library.clone();
    let file = ElfFile64::<LittleEndian>::parse(&*original)?;
    let place = |name| {
        let range = file.section_by_name(name).and_then(|section| section.file_range());
        range
            .map(|(start, len)| start as usize..(start + len) as usize)
            .ok_or("a section is missing")
    };
    let misshapen = |()| "a table of libfdr.so is misshapen";

    let symbols: &mut [elf::Sym64<LittleEndian>] =
        object::pod::slice_from_all_bytes_mut(&mut library[place(".dynsym")?])
            .map_err(misshapen)?;
    for symbol in &mut symbols[1..] {
        if symbol.st_shndx.get(LittleEndian) == elf::SHN_UNDEF {
            symbol.set_st_info(elf::STB_WEAK, symbol.st_type());
        }
    }

    // glibc's libc needs its loader anyway, and musl takes libc.so.6 for a name of its own.
    let names = &original[place(".dynstr")?];
    let entries: &mut [elf::Dyn64<LittleEndian>] =
        object::pod::slice_from_all_bytes_mut(&mut library[place(".dynamic")?])
            .map_err(misshapen)?;
    let needs = |entry: &elf::Dyn64<LittleEndian>, name: &[u8]| {
        entry.d_tag.get(LittleEndian) == elf::DT_NEEDED
            && names[entry.d_val.get(LittleEndian) as usize..].starts_with(name)
    };
    let libc = *entries.iter().find(|entry| needs(entry, b"libc.")).ok_or("libc is not needed")?;
    for entry in entries {
        if needs(entry, b"ld-linux") {
            *entry = libc;
        }
    }
    Ok(library)
}

/// Reduces the archive to the one object that LTO made. The other members are Rust's compiler
/// builtins, which would displace a static C program's own `fmod` or `sqrt`.
pub fn archive(archive: &Path, out: &Path) -> Result<()> {
    let listing = String::from_utf8(tool("AR", "ar").arg("t").arg(archive).output()?.stdout)?;
    let ours: Vec<_> = listing.lines().filter(|member| member.starts_with("fdr")).collect();
    let [member] = ours[..] else {
        return Err(format!("expected one object of ours, found {ours:?}").into());
    };
    run(tool("AR", "ar").current_dir(out).arg("x").arg(archive).arg(member))?;
    fs::rename(out.join(member), out.join("fdr.o"))?;

    let mut objcopy = tool("OBJCOPY", "objcopy");
    // Bitcode from rustc's LLVM would stop the older LLVM of a linker plugin.
    objcopy.args(["--strip-debug", "--remove-section=.llvmbc", "--remove-section=.llvmcmd"]);
    objcopy.args(ONLY_IN_SHARED.split_whitespace().map(|name| format!("--localize-symbol={name}")));
    objcopy.args(REPLACEABLE.split_whitespace().map(|name| format!("--weaken-symbol={name}")));
    let object = fs::read(out.join("fdr.o"))?;
    let mut renamings = String::new();
    for section in ElfFile64::<LittleEndian>::parse(&*object)?.sections() {
        // By this name the option `patch` tells our code from the program's.
        if section.name()?.starts_with(".text") {
            renamings += &format!("--rename-section '{}=fdr_text'\n", section.name()?);
        }
        if let Some(rest) = section.name()?.strip_prefix(".bss") {
            objcopy
                .arg(format!("--rename-section=.bss{rest}=.data{rest},alloc,load,contents,data"));
        }
    }
    fs::write(out.join("renamings"), renamings)?;
    run(objcopy.current_dir(out).args(["@renamings", "fdr.o"]))?;
    make_archive(out, "libfdr.a", "fdr.o")
}
