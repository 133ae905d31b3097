//! Finds the files of a recorded build: by build id, or without one by size and modification time.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use object::Object as _;
use rustc_hash::FxHashMap;

use crate::io::elf::{self, Binary};
use crate::model::{Function, Object, Options};
use crate::text;

/// The functions of each object, in the order of each one's first.
pub(super) fn by_object<'a>(
    functions: impl IntoIterator<Item = &'a Function>,
) -> Vec<Vec<&'a Function>> {
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    for function in functions {
        groups.entry(Arc::as_ptr(&function.object)).or_default().push(function);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| group[0].index);
    groups
}

/// The binary and its separate debug files, where they are of the recorded build.
pub(crate) fn matching_files(object: &Object, options: &Options) -> Vec<Binary> {
    let mut files = Vec::from_iter(open_if_same(&object.path, object));
    let Some((first, rest)) = object.build_id.split_first() else { return files };
    let mut names = vec![format!(".build-id/{first:02x}/{}.debug", text::hex(rest))];
    names.extend(files.first().and_then(debug_link));
    names.push(format!("{}.debug", object.file_name()));
    names.push(object.file_name().into());
    let beside = object.path.parent().unwrap_or(Path::new("/"));
    let usual = [beside.to_owned(), beside.join(".debug"), "/usr/lib/debug".into()];
    for directory in options.debug_dirs.iter().chain(&usual) {
        for name in &names {
            let path = directory.join(name);
            if path != object.path {
                files.extend(open_if_same(&path, object));
            }
        }
    }
    files
}

/// What to say, after its path, of an object that has no such file.
pub(crate) fn why_unusable(object: &Object) -> &'static str {
    if object.path.exists() {
        "has changed since the recording; restore that build, or give --debug-dir"
    } else {
        "is gone; put it back, or give --debug-dir"
    }
}

fn open_if_same(path: &Path, object: &Object) -> Option<Binary> {
    let metadata = path.metadata().ok()?;
    // A path from a log may name a pipe or a device, on which `open` would wait.
    if !metadata.is_file() {
        return None;
    }
    let file = Binary::new(File::open(path).ok()?);
    let is_same = if object.build_id.is_empty() {
        let modified =
            i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
        metadata.len() == object.size && modified == i128::from(object.modified)
    } else {
        object::File::parse(&file).ok()?.build_id().ok()? == Some(&object.build_id)
    };
    is_same.then_some(file)
}

fn debug_link(binary: &Binary) -> Option<String> {
    let (name, _) = object::File::parse(binary).ok()?.gnu_debuglink().ok()??;
    Some(String::from_utf8_lossy(name).into_owned())
}

/// Gives symbols to the functions that have none, from a debug file or an unstripped copy.
pub(crate) fn name_stripped(functions: &mut [Function], options: &Options) {
    let nameless = functions.iter().filter(|one| one.symbol.is_empty() && one.address != 0);
    let mut named = Vec::new();
    for own in by_object(nameless) {
        let mut wanted: FxHashMap<_, _> = own.iter().map(|one| (one.address, one.index)).collect();
        for file in matching_files(own[0].object(), options) {
            for (address, name) in elf::functions(&file, object::elf::SHT_SYMTAB) {
                if let Some(index) = wanted.remove(&address) {
                    named.push((index, Box::from(name)));
                }
            }
        }
    }
    for (index, symbol) in named {
        functions[index.get()].symbol = symbol;
    }
}
