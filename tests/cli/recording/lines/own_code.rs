//! The share of functions means the user's own, with or without lines.

use super::*;

fn names(dir: &Dir, flags: &str) -> Vec<(String, u64)> {
    let coverage =
        dir.sh(&format!("fdr coverage run.fdr --sort file --format json {flags}")).ok().json();
    let row = |row: &Value| (row["name"].as_str().unwrap().into(), row["calls"].as_u64().unwrap());
    coverage["functions"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn cpp_has_no_system_header_and_each_template_and_destructor_once() {
    let source = "#include <map>
#include <string>
namespace core { template <class T> T same(T value) { return value; } }
struct Base {
  virtual ~Base() {}
};
std::map<std::string, int> table;
int main() { Base on_stack, *on_heap = new Base(on_stack); delete on_heap; return core::same(0) + core::same(0L) + table[\"a\"]; }
";
    for compiler in ["g++ -g", "clang++-19 -g", "--lines g++", "--lines clang++-19"] {
        let dir = Dir::new();
        dir.compile(compiler, "app.cc", source);
        dir.sh("fdr record -- ./app").ok();
        let mut own = names(&dir, "");
        // Without lines, nothing tells the constructors that the compiler has written.
        own.retain(|(name, _)| !name.starts_with("Base::Base"));
        let expected = [("core::same", 2), ("Base::~Base()", 2), ("main", 1)];
        assert_eq!(own, expected.map(|(name, calls)| (name.to_owned(), calls)), "{compiler}");
        assert!(names(&dir, "--all").len() > own.len(), "{compiler}");
    }
}

#[test]
fn rust_has_no_derive_or_harness_and_a_doctest_makes_no_noise() {
    let dir = Dir::new();
    dir.write("Cargo.toml", "[package]\nname = \"ids\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    dir.write(
        "src/lib.rs",
        "#[derive(
    Debug,
    PartialEq, Eq
)]
pub struct Id(pub u8);
/// ```
/// assert_eq!(ids::one(), 1);
/// ```
pub fn one() -> u8 { 1 }
#[test]
fn equal() { assert!(Id(1) == Id(1)); }
",
    );
    dir.sh("fdr cargo -o run.fdr test --target-dir target").ok();
    assert_eq!(names(&dir, ""), [("ids::one".into(), 1), ("ids::equal".into(), 1)]);
    assert_eq!(dir.sh("fdr coverage run.fdr").ok().stderr, "");
}

#[test]
fn functions_alone_and_inlining_are_pointed_out() {
    let source = "int twice(int x) { return 2 * x; }\nint never(int x) { return x - 1; }\n\
                  int main(int argc, char **argv) { return twice(argc) - 2; }";
    for compiler in COMPILERS {
        let dir = Dir::new();
        dir.compile(&format!("{compiler} -O2 -g"), "app.c", source);
        dir.sh("fdr record --mode count -- ./app").ok();
        let run = dir.sh("fdr coverage run.fdr").ok();
        // clang leaves no trace of a copy that it has folded away.
        assert!(run.stdout.contains("at most inlined  twice") || compiler != "gcc", "{run}");
        assert!(run.stdout.contains("never ran  never"), "{run}");
        assert!(run.stdout.contains("Only functions were measured"), "{run}");
        assert!(
            run.stderr.contains("may have run inlined") && run.stderr.lines().count() == 1,
            "{run}"
        );
        let lcov = dir.sh("fdr coverage run.fdr --format lcov").ok();
        assert!(
            lcov.stdout.contains("# Only functions") && lcov.stderr.contains("only functions"),
            "{lcov}"
        );
        dir.sh("fdr coverage run.fdr --fail-under-lines 1").fails_with("has no lines to judge");
        dir.compile(&format!("{compiler} -O0 -g"), "app.c", source);
        assert_eq!(dir.sh("fdr record -q -- ./app && fdr coverage run.fdr").ok().stderr, "");
    }
}
