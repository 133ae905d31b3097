//! The manual's table of options, against their declarations.

use fdr_writer::interface::live_log::options::{OPTIONS, Takes};

#[test]
fn the_manual_has_each_option_with_its_default() {
    let manual = include_str!("../../docs/options.md");
    let table = manual.split("\n\n").find(|text| text.starts_with("| Option |")).unwrap();
    let mut listed = Vec::new();
    for row in table.lines().skip(2) {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        for name in cells[1].split(", ") {
            listed.push((name.trim_matches('`'), cells[2].trim_matches('`')));
        }
    }
    let mut declared = Vec::new();
    for option in OPTIONS {
        let default = match (option.name, option.takes) {
            ("output", _) => "see below",
            (_, Takes::Nothing) => "off",
            _ => option.default.unwrap_or_default(),
        };
        declared.push((option.name, default));
    }
    assert_eq!(listed, declared);
}
