//! Which compiler a command names. It is asked, because a name such as `cc` or `mpicxx` says
//! nothing about its family or its target.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Result, anyhow, bail, ensure};

use crate::toolchain::arch;

/// Programs that take the compiler as their first argument.
const LAUNCHERS: [&str; 5] = ["ccache", "sccache", "buildcache", "distcc", "icecc"];
const OLDEST_CLANG: u32 = 14;
const OLDEST_GCC: u32 = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Clang,
    Gcc,
}

/// A compiler, after any launchers. Never empty.
pub struct Compiler<'a>(&'a [OsString]);

impl<'a> Compiler<'a> {
    /// Separates the compiler from its arguments. `command` is not empty.
    pub fn split(command: &'a [OsString]) -> (Compiler<'a>, &'a [OsString]) {
        let launchers = command.iter().take_while(|word| LAUNCHERS.contains(&name(word))).count();
        let (compiler, args) = command.split_at((launchers + 1).min(command.len()));
        (Compiler(compiler), args)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    /// The family and the major version, or `None` if the command should run as it is: its target has no recorder, or
    /// it is `fdr cc` a second time. `target` holds the flags that choose the target.
    pub fn family(&self, target: &[String]) -> Result<Option<(Family, u32)>> {
        if self.0.iter().any(|word| name(word) == "fdr") {
            return Ok(None);
        }
        let output = self.preprocess(target).map_err(|error| self.cannot_run(error))?;
        let macros = String::from_utf8_lossy(&output.stdout);
        let value = |name: &str| {
            let prefix = format!("#define {name} ");
            macros.lines().find_map(|line| line.strip_prefix(&prefix)?.parse::<u32>().ok())
        };
        let (family, version, oldest) = match (value("__clang_major__"), value("__GNUC__")) {
            (Some(version), _) => (Family::Clang, version, OLDEST_CLANG),
            (None, Some(version)) => (Family::Gcc, version, OLDEST_GCC),
            // The compiler explains best what is wrong with the flags.
            (None, None) if !target.is_empty() => {
                self.family(&[])?;
                return Ok(None);
            }
            (None, None) => bail!(
                "{self} is not gcc or clang; name the compiler first, as in `fdr cc gcc app.c`\n{}",
                String::from_utf8_lossy(&output.stderr).trim_end()
            ),
        };
        let is_defined = |name| value(name).is_some();
        if !is_defined("__linux__") || !arch::PREDEFINED_MACROS.into_iter().all(is_defined) {
            return Ok(None);
        }
        ensure!(version >= oldest, "{self} is version {version}; sleds need {oldest} or later");
        Ok(Some((family, version)))
    }

    pub fn accepts(&self, flag: &str) -> bool {
        self.preprocess(&[flag.into()]).is_ok_and(|output| output.status.success())
    }

    /// Lists the predefined macros. Launchers would only count this among their failures.
    fn preprocess(&self, flags: &[String]) -> io::Result<Output> {
        let mut command = Command::new(&self.0[self.0.len() - 1]);
        command.args(flags).args(["-dM", "-E", "-x", "c", "/dev/null"]);
        // With these set, the question would add a rule to the build's dependency file.
        command.env_remove("DEPENDENCIES_OUTPUT").env_remove("SUNPRO_DEPENDENCIES");
        command.stdin(Stdio::null()).output()
    }

    pub fn cannot_run(&self, error: io::Error) -> anyhow::Error {
        anyhow!("cannot run {self}: {error}; name an installed compiler, as in `fdr cc gcc app.c`")
    }
}

impl std::fmt::Display for Compiler<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "`{}`", self.0.join(" ".as_ref()).display())
    }
}

fn name(program: &OsString) -> &str {
    Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
