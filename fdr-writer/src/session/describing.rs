//! Puts a source's functions into the log, with what the options need of its debug information.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use fdr_core::names::Candidate;
use fdr_core::table::Object;

use super::signature::Signature;
use super::source::Source;
use crate::config::Config;
use crate::log::Log;
use crate::log::functions::{Demangle, FunctionInfo, Functions, readable_name};

/// By the function's index.
type Signatures = BTreeMap<usize, Signature>;

/// The source's functions in the log, where this or another process may have put them before. Also the
/// signatures of those whose values are to be recorded.
pub fn find_or_add(
    source: &dyn Source,
    log: &'static Log,
    config: &Config,
    demangle: Demangle,
) -> io::Result<(Functions<'static>, Signatures)> {
    if let Some(functions) = find(source, log) {
        let chosen = config.args.iter().flat_map(|glob| functions.matching(glob, demangle));
        return Ok((functions, signatures(source, log, chosen.collect())));
    }
    let mut added = Err(io::ErrorKind::NotFound.into());
    source.describe(&mut |described| added = add(source, described, log, config, demangle));
    let (functions, signatures) = added?;
    log.switches().catch_up(functions, demangle);
    Ok((functions, signatures))
}

fn find(source: &dyn Source, log: &'static Log) -> Option<Functions<'static>> {
    if source.file().kind != Object::SPANS {
        return log.functions().find(source.file(), source.count());
    }
    let mut found = None;
    source.describe(&mut |described| {
        found = described.first().and_then(|only| log.functions().find_one(source.file(), only));
    });
    found
}

fn add(
    source: &dyn Source,
    described: &[FunctionInfo<'_>],
    log: &'static Log,
    config: &Config,
    demangle: Demangle,
) -> io::Result<(Functions<'static>, Signatures)> {
    let lines = if config.needs_files() { source.lines() } else { Vec::new() };
    let mut described = Cow::Borrowed(described);
    for (index, line) in lines.iter().enumerate() {
        if let (Some((file, line)), Some(function)) = (line, described.to_mut().get_mut(index)) {
            (function.file, function.line) = (file.as_bytes(), *line);
        }
    }

    let object = &source.file().path;
    let has_values = |function: &FunctionInfo<'_>| {
        let name = readable_name(
            function.name,
            (function.address, function.flags),
            || object.clone(),
            demangle,
        );
        let candidate = Candidate { name: &name, file: str::from_utf8(function.file).ok(), object };
        config.args.iter().any(|glob| glob.selects(&candidate))
    };
    let chosen = (0..described.len()).filter(|&index| {
        !config.args.is_empty() && !described[index].is_hidden() && has_values(&described[index])
    });
    let signatures = signatures(source, log, chosen.collect());
    for (&index, signature) in &signatures {
        described.to_mut()[index].arguments = signature.names.as_bytes();
    }
    Ok((log.functions().add(source.file(), &described)?, signatures))
}

fn signatures(source: &dyn Source, log: &Log, chosen: Vec<usize>) -> Signatures {
    // A span has its fields in any case.
    if chosen.is_empty() || source.file().kind == Object::SPANS {
        return Signatures::new();
    }
    let Some(signatures) = source.signatures(&chosen) else {
        log.notices().add(
            "--args needs sleds or detours, and leaves out macro functions and those of -finstrument-functions; \
             a macro function takes #[instrument(args(...))]",
        );
        return Signatures::new();
    };
    chosen.into_iter().zip(signatures).collect()
}
