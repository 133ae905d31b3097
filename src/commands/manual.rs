//! `fdr completions` and `fdr man`: the command's own description, for shells and for `man`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

/// Print the script that completes fdr's arguments in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr completions bash > ~/.local/share/bash-completion/completions/fdr
  fdr completions fish > ~/.config/fish/completions/fdr.fish")]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

/// Print the man page, or write one for each subcommand
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr man | man -l -
  fdr man --dir ~/.local/share/man/man1")]
pub struct Man {
    /// Write fdr.1, fdr-record.1 and so on into this directory
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub fn completions(args: Completions, mut fdr: clap::Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut fdr, "fdr", &mut script);
    print(&script)
}

pub fn man(args: Man, fdr: clap::Command) -> Result<ExitCode> {
    let Some(dir) = args.dir else {
        let mut page = Vec::new();
        clap_mangen::Man::new(fdr).render(&mut page)?;
        return print(&page);
    };
    let failed = || format!("cannot write the pages into {}", dir.display());
    std::fs::create_dir_all(&dir).with_context(failed)?;
    clap_mangen::generate_to(fdr, &dir).with_context(failed)?;
    Ok(ExitCode::SUCCESS)
}

fn print(text: &[u8]) -> Result<ExitCode> {
    crate::ui::output::write(None, |out| Ok(out.write_all(text)?))?;
    Ok(ExitCode::SUCCESS)
}
