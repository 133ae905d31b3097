//! Reads the map: a heading for each crate, over a table whose first column has its layers. Both are
//! in order from the top down.

use std::path::{Path, PathBuf};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Crate {
    pub name: String,
    pub directory: PathBuf,
    /// The names of its top modules.
    pub layers: Vec<String>,
}

impl Crate {
    /// What it needs other than for its tests.
    pub fn dependencies(&self) -> Vec<String> {
        let manifest = std::fs::read_to_string(self.directory.join("Cargo.toml")).unwrap();
        let (mut names, mut is_needed) = (Vec::new(), false);
        for line in manifest.lines() {
            if line.starts_with('[') {
                is_needed = line == "[dependencies]"
                    || line.starts_with("[target.") && line.ends_with(".dependencies]");
            } else if is_needed {
                names.extend(line.split(['.', ' ']).next().map(str::to_owned));
            }
        }
        names
    }
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

pub fn crates() -> Vec<Crate> {
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let map = page.split("\n## ").find(|section| section.starts_with("The map")).unwrap();
    let mut crates: Vec<Crate> = Vec::new();
    for line in map.lines() {
        if let Some(heading) = line.strip_prefix("### ") {
            let name = quoted(heading).next().unwrap().to_owned();
            let directory = Path::new(ROOT).join(if name == "fdr" { "" } else { &name });
            crates.push(Crate { name, directory, layers: Vec::new() });
        } else if let (Some(row), Some(krate)) = (line.strip_prefix("| "), crates.last_mut()) {
            for name in quoted(row.split('|').next().unwrap()) {
                krate.layers.push(name.trim_end_matches('/').trim_end_matches(".rs").to_owned());
            }
        }
    }
    for entry in std::fs::read_dir(ROOT).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let is_listed = crates.iter().any(|krate| krate.name == name);
        assert!(is_listed || !name.starts_with("fdr-"), "the map lacks {name}");
    }
    crates
}
