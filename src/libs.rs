//! libfdr, its header and its pkg-config file: embedded in the command by the build script, and written
//! out when first needed.
//!
//! The cache directory is named after the contents, so a file there never changes, and each file
//! appears by a rename, so nobody sees half of one. Programs load code from it: it is used only if
//! no other user can write to it.

use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};

/// The bytes of libfdr.so.
pub const SHARED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libfdr.so"));
const ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libfdr.a"));
const EVENT_STUBS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libfdr_events.a"));
const LINE_PAGES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/line_pages.o"));
const HEADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fdr.h"));

/// Pulls the recorder and its constructor out of libfdr.a.
pub const START: &str = "-Wl,-u,fdr_start";
/// Lets a recorder inside the executable see libraries come and go, and makes a preloaded one defer
/// to it.
pub const EXPORTS: &str = "-Wl,--export-dynamic-symbol=__gmon_start__,\
    --export-dynamic-symbol=dlclose,--export-dynamic-symbol=fdr_runtime_v1,\
    --export-dynamic-symbol=fdr_task_runtime_v1,\
    --export-dynamic-symbol=fdr_attach_v1,--export-dynamic-symbol=fdr_finish_write_v1";
/// What libfdr.a needs from the system. Since glibc 2.34 these are part of libc.
pub const SYSTEM_LIBS: [&str; 3] = ["-lpthread", "-ldl", "-lm"];

/// A prefix that holds `include/fdr.h`, `lib/libfdr.{so,a}` and `lib/pkgconfig/fdr.pc`.
pub struct Libs {
    prefix: PathBuf,
}

impl Libs {
    /// Finds the files in the user's cache, and writes those that are missing.
    pub fn unpack() -> Result<Libs> {
        ensure_supported()?;
        let mut refusals = String::new();
        for cache in caches() {
            match Libs::unpack_in(&cache) {
                Ok(libs) => return Ok(libs),
                Err(error) => refusals += &format!("\n  {}: {error:#}", cache.display()),
            }
        }
        bail!("found no place for libfdr; set XDG_CACHE_HOME to a directory of yours{refusals}")
    }

    fn unpack_in(cache: &Path) -> Result<Libs> {
        ensure!(is_plain(cache), "LD_PRELOAD and the linker cannot take this path");
        claim(cache)?;
        let libs = Libs {
            prefix: cache.join(concat!(env!("CARGO_PKG_VERSION"), "-", env!("LIBFDR_HASH"))),
        };
        // Cleaners of temporary directories remove single files, so look at each.
        libs.write(is_whole)?;
        // libfdr keeps its analyses of large programs there. Without it, it starts more slowly.
        let _ = fs::create_dir(libs.lib_dir().join("detours"));
        Ok(libs)
    }

    /// Copies the files into `prefix`.
    pub fn install(prefix: &Path) -> Result<Libs> {
        ensure_supported()?;
        let libs = Libs { prefix: std::path::absolute(prefix)? };
        libs.write(|_, _| false)?;
        Ok(libs)
    }

    /// The path of libfdr.so.
    pub fn shared(&self) -> PathBuf {
        self.lib_dir().join("libfdr.so")
    }

    /// The path of libfdr.a.
    pub fn archive(&self) -> PathBuf {
        self.lib_dir().join("libfdr.a")
    }

    /// The path of the archive that defines what clang's event builtins call.
    pub fn event_stubs(&self) -> PathBuf {
        self.lib_dir().join("libfdr_events.a")
    }

    /// The path of the object that gives line counters pages of their own.
    pub fn line_pages(&self) -> Result<PathBuf> {
        self.keep("fdr-line-pages.o", LINE_PAGES)
    }

    /// Keeps a generated file in the cache, under a path that depends on its contents.
    pub fn keep(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes);
        let path = self.prefix.join(format!("libexec/{hash:016x}/{name}"));
        if !is_whole(&path, bytes) {
            replace(&path, bytes)?;
        }
        Ok(path)
    }

    /// The directory of fdr.h.
    pub fn include_dir(&self) -> PathBuf {
        self.prefix.join("include")
    }

    /// The directory of both libraries.
    pub fn lib_dir(&self) -> PathBuf {
        self.prefix.join("lib")
    }

    /// The directory of fdr.pc.
    pub fn pkg_config_dir(&self) -> PathBuf {
        self.lib_dir().join("pkgconfig")
    }

    fn write(&self, is_current: impl Fn(&Path, &[u8]) -> bool) -> Result<()> {
        let pkg_config = self.pkg_config();
        for (path, bytes) in [
            (self.shared(), SHARED),
            (self.archive(), ARCHIVE),
            (self.event_stubs(), EVENT_STUBS),
            (self.include_dir().join("fdr.h"), HEADER),
            (self.pkg_config_dir().join("fdr.pc"), pkg_config.as_bytes()),
        ] {
            if !is_current(&path, bytes) {
                replace(&path, bytes)?;
            }
        }
        Ok(())
    }

    fn pkg_config(&self) -> String {
        format!(
            "prefix={prefix}\n\
             includedir=${{prefix}}/include\n\
             libdir=${{prefix}}/lib\n\n\
             Name: fdr\n\
             Description: {description}\n\
             Version: {version}\n\
             Cflags: -I${{includedir}}\n\
             Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lfdr\n\
             Libs.private: {START} {EXPORTS} {system}\n",
            prefix = self.prefix.display().to_string().replace(' ', "\\ "),
            description = env!("CARGO_PKG_DESCRIPTION"),
            version = env!("CARGO_PKG_VERSION"),
            system = SYSTEM_LIBS.join(" "),
        )
    }
}

fn ensure_supported() -> Result<()> {
    ensure!(cfg!(recorder), "fdr records only on x86-64 Linux; here it can only read logs");
    Ok(())
}

fn user() -> u32 {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() }
}

/// The directories that may hold the cache, best first.
fn caches() -> Vec<PathBuf> {
    let var = |name| env::var_os(name).map(PathBuf::from);
    let mut caches = Vec::new();
    caches.extend(var("XDG_CACHE_HOME").map(|dir| dir.join("fdr")));
    caches.extend(var("HOME").map(|home| home.join(".cache/fdr")));
    let name = format!("fdr-{}", user());
    caches.extend(var("TMPDIR").map(|dir| dir.join(&name)));
    for shared in ["/var/tmp", "/tmp", "/dev/shm"] {
        caches.push(Path::new(shared).join(&name));
    }
    caches.retain(|dir| dir.is_absolute());
    caches
}

/// Whether the path means itself in `LD_PRELOAD`, an rpath, `-Wl,` and a pkg-config file.
fn is_plain(path: &Path) -> bool {
    let plain = |c: char| c.is_alphanumeric() || "/._-+@=~".contains(c);
    path.to_str().is_some_and(|path| path.chars().all(plain))
}

/// Makes `cache` if need be, and checks that it is ours alone and that code can run from it.
fn claim(cache: &Path) -> Result<()> {
    const STICKY: u32 = 0o1000;
    // Under sudo, HOME may be another user's.
    let above = cache.ancestors().skip(1).find_map(|dir| fs::metadata(dir).ok());
    let above = above.context("cannot be reached")?;
    let is_sticky = above.mode() & STICKY != 0;
    let is_private = [0, user()].contains(&above.uid()) && above.mode() & 0o002 == 0;
    ensure!(is_sticky || is_private, "another user can write to the directory above");
    make_dirs(cache)?;
    let own = fs::symlink_metadata(cache)?;
    ensure!(own.is_dir(), "is a symbolic link");
    ensure!(own.uid() == user() && own.mode() & 0o022 == 0, "another user can write to it");
    ensure!(!is_noexec(cache), "its file system is mounted noexec");
    Ok(())
}

#[cfg(target_os = "linux")]
fn is_noexec(dir: &Path) -> bool {
    let Ok(dir) = std::ffi::CString::new(dir.as_os_str().as_bytes()) else { return false };
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: `dir` ends in NUL, and statvfs has filled `status` when it returns 0.
    unsafe {
        libc::statvfs(dir.as_ptr(), status.as_mut_ptr()) == 0
            && status.assume_init().f_flag & libc::ST_NOEXEC != 0
    }
}

#[cfg(not(target_os = "linux"))]
fn is_noexec(_: &Path) -> bool {
    false
}

fn make_dirs(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(dir)
}

fn is_whole(path: &Path, bytes: &[u8]) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == bytes.len() as u64)
}

/// Puts a new file at `path`. A running program keeps the old one that it has mapped.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mode = if bytes.starts_with(b"#!") { 0o755 } else { 0o644 };
    let write = || -> io::Result<()> {
        make_dirs(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        // Closed first: a script that is open for writing cannot be run.
        Ok(file.into_temp_path().persist(path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
