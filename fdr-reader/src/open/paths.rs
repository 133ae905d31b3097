//! Which files a path stands for: itself, the live log beside it, or the logs in a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::format::{self, Files};
use crate::io::Input;
use crate::model::{Caveat, CaveatKind, Options};
use crate::text::count;

/// Adds the logs at `path`.
pub(crate) fn add_path(files: &mut Files, path: &Path, options: &Options) -> Result<()> {
    if path.is_dir() {
        return add_directory(files, path, options);
    }
    let live = path.with_added_extension("live");
    if !live.is_file() {
        return add_file(files, path, options);
    }
    let name = path.display();
    let live_name = live.display();
    let what = "a running or killed recording";
    if path.exists() {
        let message = format!("{live_name} holds {what} that may be newer than {name}");
        files.caveats.push(Caveat::new(CaveatKind::Live, message));
        add_file(files, path, options)
    } else {
        let message = format!("{name} does not exist; reading {live_name}, {what}");
        files.caveats.push(Caveat::new(CaveatKind::Live, message));
        add_file(files, &live, options)
    }
}

fn is_closed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "fdr")
}

fn is_live(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "live")
        && is_closed(&path.with_extension(""))
}

/// The `*.fdr` and `*.fdr.live` files in a directory. Each of the latter sorts after its `*.fdr`.
pub(crate) fn logs_in(directory: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    for entry in directory.read_dir().map_err(Error::reading(directory))?.flatten() {
        let path = entry.path();
        if (is_closed(&path) || is_live(&path)) && path.is_file() {
            paths.insert(path);
        }
    }
    Ok(paths)
}

fn add_directory(files: &mut Files, directory: &Path, options: &Options) -> Result<()> {
    let paths = logs_in(directory)?;
    let logs_before = files.logs.len();
    let mut closed_logs = BTreeMap::new();
    let mut live = 0;
    for path in &paths {
        let first = files.logs.len();
        if is_closed(path) {
            add_file(files, path, options)?;
            closed_logs.insert(path, first..files.logs.len());
            continue;
        }
        let closed = path.with_extension("");
        match add_file(files, path, options) {
            Ok(()) => live += 1,
            // Its recording has ended since the listing.
            Err(_) if !path.exists() && closed.is_file() => {
                add_file(files, &closed, options)?;
                continue;
            }
            // A process that is starting, or was killed then, has written no header.
            Err(error @ Error::NotALog { .. }) if paths.len() > 1 => {
                files.caveats.push(Caveat::new(CaveatKind::Damaged, error.to_string()));
                continue;
            }
            Err(error) => return Err(error),
        }
        let id = files.logs[first].header.recording_id;
        if let Some(beside) = closed_logs.remove(&closed)
            && files.logs[beside].iter().all(|log| log.header.recording_id != id)
        {
            let both = format!("{} and {}", path.display(), closed.display());
            let message = format!("{both} are different runs; both are counted");
            files.caveats.push(Caveat::new(CaveatKind::Live, message));
        }
    }
    if live > 0 {
        let live = count(live, "running or killed recording");
        let message = format!("{} includes {live} (*.fdr.live)", directory.display());
        files.caveats.push(Caveat::new(CaveatKind::Live, message));
    }
    if files.logs.len() == logs_before {
        return Err(Error::EmptyDirectory { path: directory.to_owned() });
    }
    Ok(())
}

fn add_file(files: &mut Files, path: &Path, options: &Options) -> Result<()> {
    let mut file = File::open(path).map_err(Error::reading(path))?;
    if file.metadata().map_err(Error::reading(path))?.is_file() {
        return files.add(Input::file(path.to_owned(), file)?, options);
    }
    // A pipe cannot be read twice. A device may never end, so its start must look like a log.
    let mut start = Vec::new();
    (&mut file).take(8).read_to_end(&mut start).map_err(Error::reading(path))?;
    let copy = Input::spooled(path.to_owned(), |out| {
        out.write_all(&start)?;
        if format::starts_as_log(&start) {
            io::copy(&mut file, out)?;
        }
        Ok(())
    })?;
    files.add(copy, options)
}
