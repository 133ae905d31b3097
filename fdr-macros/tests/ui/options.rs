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

#[instrument(args(b))]
fn no_such_parameter(_a: u8) {}

#[instrument(args(a.len()))]
fn expression(_a: &str) {}

#[instrument(args(a, a, a, a, a, a, a, a, a))]
fn nine(a: u8) -> u8 {
    a
}

#[instrument(args(text, wide))]
fn no_integer(text: &str, wide: u128) {}

fn main() {}
