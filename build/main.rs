//! Compiles libfdr.so and libfdr.a for `src/libs.rs` to embed, because `cargo install` installs
//! nothing but executables.
//!
//! The libraries are a generated crate around fdr-patch, built by a nested cargo. They are the
//! same whatever profile, flags or wrappers the outer build has: they run inside other people's
//! programs, on other CPUs. The sources are found through `links` metadata, which works in a
//! checkout and among packaged crates alike.

mod finish;

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const EMBEDDED: [&str; 5] = ["libfdr.so", "libfdr.a", "libfdr_events.a", "line_pages.o", "fdr.h"];

const MANIFEST: &str = r#"[package]
name = "libfdr"
version = "0.0.0"
edition = "2024"

[lib]
name = "fdr"
path = "lib.rs"
crate-type = ["cdylib", "staticlib"]

[workspace]

[profile.libfdr]
inherits = "release"
opt-level = 3
lto = "fat"
codegen-units = 1
panic = "abort"
debug = false
debug-assertions = false
overflow-checks = false
incremental = false
strip = "debuginfo"
"#;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    if env::var_os("DEP_FDR_WRITER_RECORDER").is_some() {
        println!("cargo::rustc-cfg=recorder");
        build(&out)?;
        assemble(&out, "line_pages")?;
        assemble(&out, "event_stubs")?;
        // In an archive, they go only into the programs that call them.
        make_archive(&out, "libfdr_events.a", "event_stubs.o")?;
    } else {
        for name in EMBEDDED {
            fs::write(out.join(name), "")?;
        }
    }
    let mut hasher = DefaultHasher::new();
    for name in EMBEDDED {
        fs::read(out.join(name))?.hash(&mut hasher);
    }
    println!("cargo::rustc-env=LIBFDR_HASH={:016x}", hasher.finish());
    Ok(())
}

fn build(out: &Path) -> Result<()> {
    let dir = work_dir(out);
    fs::create_dir_all(&dir)?;
    let lock = fs::File::create(dir.join("lock"))?;
    lock.lock()?;

    write_crate(&dir)?;
    let network = resolve(&dir)?;
    let mut rustc = cargo(&dir, "rustc")?;
    run(rustc.args(network).args(["--profile", "libfdr", "--"]).args(finish::link_args(&dir)?))?;

    let built = dir.join("target").join(env::var("TARGET")?).join("libfdr");
    fs::write(out.join("libfdr.so"), finish::shared(fs::read(built.join("libfdr.so"))?)?)?;
    fs::copy(source("patch")?.join("include/fdr.h"), out.join("fdr.h"))?;
    if let Err(error) = finish::archive(&built.join("libfdr.a"), out) {
        println!("cargo::warning=libfdr.a keeps Rust's compiler builtins: {error}");
        fs::copy(built.join("libfdr.a"), out.join("libfdr.a"))?;
    }
    Ok(())
}

/// Where the nested build happens. Clippy, debug and release builds each have their own `OUT_DIR`
/// but need the same libraries, so they share a directory if cargo's layout is the known one.
fn work_dir(out: &Path) -> PathBuf {
    let profile = out.ancestors().nth(3).filter(|dir| dir.join(".fingerprint").is_dir());
    profile.and_then(Path::parent).unwrap_or(out).join("libfdr-build")
}

fn source(name: &str) -> Result<PathBuf> {
    Ok(env::var(format!("DEP_FDR_{}_ROOT", name.to_uppercase()))?.into())
}

fn write_crate(dir: &Path) -> Result<()> {
    let quoted = |path: &Path| {
        format!("\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
    };
    let mut manifest = format!(
        "{MANIFEST}\n[dependencies]\nfdr-patch = {{ path = {}, features = [\"runtime\"] }}\n",
        quoted(&source("patch")?)
    );
    // Packaged crates name each other by version alone.
    manifest.push_str("\n[patch.crates-io]\n");
    for name in ["core", "macros", "writer", "patch"] {
        let root = source(name)?;
        writeln!(manifest, "fdr-{name} = {{ path = {} }}", quoted(&root))?;
        for part in ["Cargo.toml", "build.rs", "src", "include"].map(|part| root.join(part)) {
            if part.exists() {
                println!("cargo::rerun-if-changed={}", part.display());
            }
        }
    }
    write_if_changed(&dir.join("Cargo.toml"), &manifest)?;
    write_if_changed(&dir.join("lib.rs"), "extern crate fdr_patch;\n")
}

/// Leaves an equal file alone, so that cargo sees nothing to rebuild.
fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::write(path, text)?;
    }
    Ok(())
}

/// Chooses the dependencies' versions, and returns the flag that keeps cargo off the network if it
/// can stay off. The lock file's versions come first. `cargo install` without `--locked` has
/// downloaded other ones, which come next.
fn resolve(dir: &Path) -> Result<Option<&'static str>> {
    let downloaded = || -> Result<bool> {
        Ok(cargo(dir, "tree")?.args(["--offline", "--edges", "no-dev"]).output()?.status.success())
    };
    let ours = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("Cargo.lock");
    let nested = dir.join("Cargo.lock");
    if let Ok(locked) = fs::read(&ours) {
        println!("cargo::rerun-if-changed={}", ours.display());
        fs::write(&nested, locked)?;
        if downloaded()? {
            return Ok(Some("--offline"));
        }
        fs::remove_file(&nested)?;
    }
    Ok(downloaded()?.then_some("--offline"))
}

fn cargo(dir: &Path, subcommand: &str) -> Result<Command> {
    let mut cargo = Command::new(env::var("CARGO")?);
    for (name, _) in env::vars_os() {
        let inherited = ["CARGO_PROFILE_", "CARGO_FEATURE_", "CARGO_CFG_", "CLIPPY_", "DEP_"];
        if inherited.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // Each of these also overrides what cargo's configuration files say.
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=-crt-static")
        .env("RUSTC_WRAPPER", "")
        .env("RUSTC_WORKSPACE_WRAPPER", "")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_DIR", dir.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", dir.join("target"))
        .args([subcommand, "--target", &env::var("TARGET")?, "--manifest-path"])
        .arg(dir.join("Cargo.toml"));
    Ok(cargo)
}

/// Makes `NAME.o`, which `fdr cc` gives to links, from the CPU's `NAME.s`.
fn assemble(out: &Path, name: &str) -> Result<()> {
    let mut assembly = String::new();
    for part in [name, "properties"] {
        let path = format!("src/toolchain/arch/{}/{part}.s", env::var("CARGO_CFG_TARGET_ARCH")?);
        println!("cargo::rerun-if-changed={path}");
        assembly += &fs::read_to_string(path)?;
    }
    let source = format!("#![no_std] core::arch::global_asm!({assembly:?}, options(att_syntax));");
    let file = format!("{name}.rs");
    fs::write(out.join(&file), source)?;
    let flags = ["--crate-type=lib", "--emit=obj", "-Cembed-bitcode=no", &file, "--target"];
    run(tool("RUSTC", "rustc").current_dir(out).args(flags).arg(env::var("TARGET")?))
}

fn make_archive(dir: &Path, archive: &str, object: &str) -> Result<()> {
    fs::write(dir.join(archive), "!<arch>\n")?;
    run(tool("AR", "ar").current_dir(dir).args(["crsD", archive, object]))
}

fn tool(var: &str, default: &str) -> Command {
    Command::new(env::var_os(var).unwrap_or(OsString::from(default)))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    // Cargo reads this script's stdout as instructions.
    match command.stdout(Stdio::null()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} failed: {status}").into()),
        Err(error) => Err(format!("cannot run {program}: {error}").into()),
    }
}
