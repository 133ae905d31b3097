use fdr_writer::instrument;

#[instrument(level = "debug")]
fn unknown() {}

#[instrument(name = "a", name = "b")]
fn twice() {}

#[instrument(name = run)]
fn unquoted() {}

#[instrument(slow = "25")]
fn no_unit() {}

#[instrument(skip(_a))]
fn as_in_tracing(_a: u8) {}

#[instrument(skip, name = "a")]
fn skipped_and_named() {}

#[instrument(args(missing))]
fn no_such_parameter(_a: u8) {}

#[instrument(args(a b))]
fn expression(_a: &str) {}

#[instrument(args(a, a, a, a, a, a, a, a, a))]
fn nine(a: u8) -> u8 {
    a
}

#[instrument(args(opaque))]
fn unrecordable<T>(opaque: T) {}

#[instrument(ret(Hex))]
fn bad_format() {}

#[instrument(ret)]
#[track_caller]
fn tracks_caller() {}

fn main() {}
