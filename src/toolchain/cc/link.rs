//! What a link gets of libfdr. A dynamic program gets it only if it asks.

use std::ffi::OsString;
use std::path::PathBuf;

use super::line::{Goal, Line, joined};
use crate::libs::{self, Libs};

/// Which libfdr to link.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Linkage {
    /// libfdr.so, found by an rpath
    Shared,
    /// libfdr.a
    Static,
}

/// The flags for the linker. With `xray`, libfdr stands in for XRay's runtime.
pub fn flags(libs: &Libs, line: &Line, libfdr: Option<Linkage>, xray: bool) -> Vec<OsString> {
    if !matches!(line.goal, Goal::Executable | Goal::Library) {
        return Vec::new();
    }
    let executable = line.goal == Goal::Executable;
    let asked = libfdr.or(xray.then_some(Linkage::Shared));
    // Nothing can be preloaded into a static executable, so it has to carry the recorder.
    let carries_it = executable && line.is_static && (asked.is_some() || !line.freestanding);
    let linkage = if carries_it { Some(Linkage::Static) } else { asked };
    // As a plain argument, a file would be compiled in the language of an earlier -x.
    let file = |path: PathBuf| joined("-Wl,", &path);

    let mut flags = Vec::new();
    if xray && executable {
        // By this symbol libfdr knows that it stands in for XRay.
        flags.push("-Wl,--defsym=fdr_xray_linked=1".into());
    }
    // A process has one recorder: a library uses the one in its executable.
    if linkage == Some(Linkage::Static) && executable {
        flags.extend([libs::START.into(), file(libs.archive())]);
        if !line.is_static {
            flags.push(libs::EXPORTS.into());
            if xray {
                // For libraries that the program opens.
                for name in ["__xray_*", "_ZN6__xray*"] {
                    flags.push(format!("-Wl,--export-dynamic-symbol={name}").into());
                }
            }
        }
        flags.extend(libs::SYSTEM_LIBS.map(Into::into));
    }
    flags.push(file(libs.event_stubs()));
    if linkage == Some(Linkage::Shared) {
        flags.extend([
            "-Wl,--push-state,--no-as-needed,-Bdynamic".into(),
            file(libs.shared()),
            "-Wl,--pop-state".into(),
            joined("-Wl,-rpath,", &libs.lib_dir()),
        ]);
    }
    flags
}
