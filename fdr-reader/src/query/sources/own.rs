//! Tells the user's own code from the system's, from dependencies and tests, and from what a compiler has written.

use std::path::Path;

use fdr_core::names::{Candidate, is_rust, plain_path};

use crate::io;

/// The starts of the names of the functions that C++ compilers add.
const ADDED_BY_CPP: [&str; 8] = [
    "_GLOBAL__",
    "__static_initialization_and_destruction",
    "__cxx_global_",
    "__clang_call_terminate",
    "__tls_init",
    "__tcf_",
    "non-virtual thunk to ",
    "virtual thunk to ",
];

/// Whether a file is the user's. A project may itself lie in a folder such as `vendor`, so only what is below
/// `here` is looked at, if the file is.
pub fn is_own_file(path: &str, here: &Path) -> bool {
    let below = Path::new(path).strip_prefix(here).map(|below| Path::new("/").join(below));
    let below = below.as_ref().map_or(path.into(), |below| below.to_string_lossy());
    let is_foreign = Candidate { name: "", file: Some(&below), object: here }.is_foreign();
    let is_of_system = path.starts_with("/usr/include/") || path.starts_with("/usr/lib/");
    !(is_foreign || is_of_system || path.ends_with(".rs") && is_rust_test_or_output(path.as_ref()))
}

/// What cargo-llvm-cov leaves out too: a package's tests and benchmarks, and what build scripts write.
fn is_rust_test_or_output(path: &Path) -> bool {
    let Some(package) = path.ancestors().find(|folder| folder.join("Cargo.toml").is_file()) else {
        return false;
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut folders = path.ancestors().skip(1).take_while(|&folder| folder != package);
    let is_apart = |folder: &Path| {
        folder.ends_with("tests")
            || folder.ends_with("benches")
            || folder.join("CACHEDIR.TAG").exists()
    };
    name == "tests.rs" || name.ends_with("_tests.rs") || folders.any(is_apart)
}

/// The text of a Rust file, by which the functions that attributes have written are known. They have the line of
/// the attribute or of its item, and no other sign.
#[derive(Default)]
pub struct RustText {
    lines: Vec<String>,
    /// For each line, whether it is part of a `derive` attribute.
    derives: Vec<bool>,
}

impl RustText {
    /// It is empty unless the file is Rust and can be read.
    pub fn of(path: &str) -> RustText {
        let bytes = if path.ends_with(".rs") { io::read_whole(path.as_ref()).ok() } else { None };
        let mut text = RustText::default();
        let mut is_open = false;
        for line in String::from_utf8_lossy(&bytes.unwrap_or_default()).lines() {
            let code = line.split("//").next().unwrap_or(line).trim();
            let is_derive = is_open || code.starts_with(['#', 'd']) && code.contains("derive(");
            is_open = is_derive && !code.contains(']');
            text.derives.push(is_derive);
            text.lines.push(code.into());
        }
        text
    }

    fn has_generated(&self, name: &str, line: u32) -> bool {
        let index = line.saturating_sub(1) as usize;
        let Some(code) = self.lines.get(index) else { return false };
        let path = plain_path(name);
        let is_harness = path.split("::").skip(1).eq(["main"]) && !code.contains("main");
        let wraps_test = last_name(&path).contains("closure")
            && code.contains("fn ")
            && !code.contains('|')
            && !code.contains("async");
        self.derives[index] || is_harness || wraps_test
    }
}

/// Whether a function has no text of its own.
pub fn is_generated(name: &str, symbol: &str, line: Option<u32>, text: &RustText) -> bool {
    if is_rust(symbol) {
        name.starts_with("__rustc::") || line.is_some_and(|line| text.has_generated(name, line))
    } else {
        ADDED_BY_CPP.iter().any(|start| name.starts_with(start))
    }
}

/// The end of a plain path, which all instances of a function have.
pub fn last_name(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}
