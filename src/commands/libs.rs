//! `fdr libs`: where libfdr and its header are.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::libs::Libs;

/// Say where libfdr and fdr.h are, or install them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  LD_PRELOAD=$(fdr libs --shared) FDR_OPTIONS=... ./server
  PKG_CONFIG_PATH=$(fdr libs --pkg-config-dir) pkg-config --cflags --libs fdr
  fdr libs --install /usr/local")]
pub struct Args {
    /// Copy the files to PREFIX/include and PREFIX/lib, and print those paths
    #[arg(long, value_name = "PREFIX")]
    install: Option<PathBuf>,
    /// Print only the path of libfdr.so
    #[arg(long, group = "one")]
    shared: bool,
    /// Print only the path of libfdr.a
    #[arg(long, group = "one")]
    archive: bool,
    /// Print only the directory of fdr.h
    #[arg(long, group = "one")]
    include_dir: bool,
    /// Print only the directory of the libraries
    #[arg(long, group = "one")]
    lib_dir: bool,
    /// Print only the directory of fdr.pc
    #[arg(long, group = "one")]
    pkg_config_dir: bool,
}

/// Runs `fdr libs`.
pub fn run(args: Args) -> Result<ExitCode> {
    let libs = match &args.install {
        Some(prefix) => Libs::install(prefix)?,
        None => Libs::unpack()?,
    };
    let rows = [
        (args.shared, "shared", libs.shared()),
        (args.archive, "archive", libs.archive()),
        (args.include_dir, "include-dir", libs.include_dir()),
        (args.lib_dir, "lib-dir", libs.lib_dir()),
        (args.pkg_config_dir, "pkg-config-dir", libs.pkg_config_dir()),
    ];
    let mut out = io::stdout().lock();
    if let Some((_, _, path)) = rows.iter().find(|(chosen, ..)| *chosen) {
        out.write_all(&[path.as_os_str().as_bytes(), b"\n"].concat())?;
    } else {
        for (_, label, path) in &rows {
            writeln!(out, "{label:<15} {}", path.display())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
