//! Finds the functions that the options select, and those that they hide.

use fdr_core::names::{Candidate, Glob};

use super::locations::Locations;
use crate::model::{Caveat, CaveatKind, Function, Options};

/// Sets which functions are selected, and gives whether each is hidden.
pub(crate) fn select(
    functions: &mut [Function],
    options: &Options,
    caveats: &mut Vec<Caveat>,
) -> Vec<bool> {
    if options.functions.is_empty() && !options.hides_functions() {
        return vec![false; functions.len()];
    }
    let mut globs = options.functions.iter().chain(&options.hidden);
    let needs_files = options.own_code || globs.any(Glob::is_on_files);
    // What the system has installed is foreign anyway.
    let has_file_to_find = |function: &&Function| {
        needs_files && !(options.own_code && candidate(function, None).is_in_system_library())
    };
    let locations = Locations::of(functions.iter().filter(has_file_to_find), options);
    caveats.extend_from_slice(locations.caveats());
    let file = |function: &Function| locations.get(function.index).map(|location| &*location.file);
    let candidates: Vec<_> =
        functions.iter().map(|function| candidate(function, file(function))).collect();

    let selected = matching(&options.functions, &candidates, caveats);
    let mut hidden = matching(&options.hidden, &candidates, caveats);
    if options.own_code {
        for (is_hidden, function) in hidden.iter_mut().zip(&candidates) {
            *is_hidden |= function.is_foreign() || function.is_in_system_library();
        }
    }
    for ((function, is_selected), is_hidden) in functions.iter_mut().zip(selected).zip(&hidden) {
        function.selected = (is_selected || options.functions.is_empty()) && !is_hidden;
    }
    hidden
}

fn candidate<'a>(function: &'a Function, file: Option<&'a str>) -> Candidate<'a> {
    Candidate { name: function.name(), file, object: &function.object().path }
}

/// Whether any of the globs matches each function.
fn matching(globs: &[Glob], functions: &[Candidate<'_>], caveats: &mut Vec<Caveat>) -> Vec<bool> {
    let mut any = vec![false; functions.len()];
    for glob in globs {
        let mut own: Vec<_> = functions.iter().map(|function| glob.selects(function)).collect();
        if !own.contains(&true) && glob.is_on_names() {
            own = functions.iter().map(|function| glob.matches_end(function.name)).collect();
        }
        if !own.contains(&true) {
            let message = format!("no function matches `{glob}`; `fdr coverage` lists them all");
            caveats.push(Caveat::new(CaveatKind::Filtered, message));
        }
        for (any, own) in any.iter_mut().zip(own) {
            *any |= own;
        }
    }
    any
}
