//! Pins what the attribute says when it refuses. `TRYBUILD=overwrite` updates the expected text.

#[test]
fn refusals_name_the_cause_and_the_cure() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
