//! Choosing functions by name, file and object, and the names that people get to see.

use super::*;

fn names(dir: &Dir, flags: &str) -> Vec<String> {
    let report =
        dir.sh(&format!("fdr report run.fdr --format json --sort name {flags}")).ok().json();
    let rows = report["functions"].as_array().unwrap().iter();
    rows.map(|row| row["name"].as_str().unwrap().split('(').next().unwrap().to_owned()).collect()
}

fn library_user() -> Dir {
    let dir = Dir::new();
    dir.write("vendor/sort.cpp", "void compare(); void sort_all() { compare(); }");
    dir.write(
        "db/table.cpp",
        "namespace store { struct Table { void get(); }; void Table::get() {} }",
    );
    let main = "#include <vector>\nnamespace store { struct Table { void get(); }; }\nvoid sort_all();\n\
                void compare() { store::Table().get(); }\nint main() { std::vector<int>().push_back(1); sort_all(); }";
    dir.compile("g++ -O0 -g vendor/sort.cpp db/table.cpp", "app.cpp", main);
    dir
}

#[test]
fn by_file_and_by_object_when_recording_and_when_reading() {
    let dir = library_user();
    let own = ["compare", "main", "store::Table::get"];
    for (recording, reading, expected) in [
        ("--only file:db/*", "", &own[2..]),
        ("--only object:app --skip file:/usr/* --skip file:sort.cpp", "", &own),
        ("--own-code", "", &own),
        ("", "--function file:table.cpp", &own[2..]),
        ("", "--function Table::get", &own[2..]),
        ("", "--hide file:/usr/* --hide sort_all", &own),
        ("", "--own-code", &own),
    ] {
        dir.sh(&format!("set -f; fdr record {recording} -- ./app")).ok();
        assert_eq!(names(&dir, &reading.replace('*', "\\*")), expected, "{recording} {reading}");
    }
    let tree = dir.sh("fdr report run.fdr --tree --own-code --format json").ok().json();
    let nodes = tree["nodes"].as_array().unwrap();
    assert_eq!(Vec::from_iter(nodes.iter().map(|node| node["depth"].as_u64().unwrap())), [0, 1, 2]);
    let own_time: u64 = nodes.iter().map(|node| node["self_ns"].as_u64().unwrap()).sum();
    assert_eq!(own_time, dir.report("run.fdr").number("main", "total_ns"));
    let slowest = dir.sh("fdr slowest run.fdr Table::get").ok().stdout;
    assert!(slowest.contains("store::Table::get()  table.cpp:1"), "{slowest}");
}

#[test]
fn no_name_of_a_cpp20_program_stays_mangled() {
    let source = "#include <type_traits>\n#include <vector>\nnamespace app {\n\
        template <class T> concept Small = sizeof(T) <= 8;\n\
        template <Small T> T constrained(T x) { return x; }\n\
        template <class T> T required(T x) requires Small<T> { return x; }\n\
        template <auto V> int deduced() { return V; }\n\
        template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> T enabled(T x) { return x; }\n}\n\
        int main() { std::vector<int> v(3, 0); return app::constrained(v[0]) + app::required(0) + app::deduced<0>() + app::enabled(0); }";
    for compiler in ["g++", "clang++-19"] {
        let dir = Dir::new();
        dir.compile(&format!("{compiler} -std=c++20 -O0"), "app.cpp", source);
        dir.sh("fdr record -- ./app").ok();
        assert!(!names(&dir, "").iter().any(|name| name.starts_with("_Z")), "{compiler}");
        dir.sh("fdr record --only 'app::*' -- ./app").ok();
        assert_eq!(names(&dir, "").len(), 4, "{compiler}");
    }
}

#[test]
fn one_glob_selects_a_rust_method_under_either_mangling() {
    let dir = Dir::new();
    dir.write(
        "app.rs",
        "struct Db<T>(T); trait Store { fn put(&self); }\n\
         mod other { impl<T> super::Db<T> { pub fn set(&self) {} } }\n\
         impl<T> Store for Db<T> { fn put(&self) {} }\nfn main() { Db(1).set(); Db(1).put() }",
    );
    for flags in ["", "-Csymbol-mangling-version=v0"] {
        dir.sh(&format!("rustc {flags} app.rs; fdr record --patch --only app::Db::set --only 'app::Db::p*' -- ./app")).ok();
        assert_eq!(names(&dir, "").len(), 2, "{flags}");
    }
}

#[test]
fn tables_fit_the_terminal_with_a_name_for_each_function() {
    let dir = Dir::new();
    let source = "#include <map>\n#include <string>\n#include <vector>\nint main() { \
        std::map<std::string, std::vector<std::string>> a; std::map<int, std::vector<long>> b; \
        a[\"x\"].push_back(\"y\"); b[1].push_back(2); }";
    dir.compile("g++ -O0", "app.cpp", source);
    dir.sh("fdr record --no-waits -- ./app").ok();
    let widest = |command: &str| {
        let shown = dir.sh(&format!("COLUMNS=140 fdr {command}")).ok().stdout;
        // The sentences that say where a call's time went are no rows, and may wrap.
        let rows = shown.lines().filter(|line| !line.contains(" of its "));
        rows.map(|line| line.chars().count()).max().unwrap()
    };
    for command in
        ["report run.fdr", "report run.fdr --tree", "slowest run.fdr main", "tail run.fdr"]
    {
        assert!(widest(command) <= 140, "{command}: {}", widest(command));
        assert!(widest(&format!("{command} --full-names")) > 300, "{command}");
    }
    let table = dir.sh("COLUMNS=100 fdr report run.fdr").ok().stdout;
    let start = table.find("function").unwrap();
    let shown: std::collections::BTreeSet<_> = table
        .lines()
        .skip(1)
        .take_while(|line| !line.is_empty())
        .map(|line| &line[start..])
        .collect();
    assert_eq!(shown.len(), names(&dir, "").len(), "{table}");
}

#[test]
fn a_glob_that_matches_nothing_is_reported_while_the_program_runs() {
    let dir = app(r#"STEP(handle) int main(void) { handle(0); await("go"); }"#);
    let options = "--slow handel\\>1s --snapshots s";
    for script in [
        format!("fdr record {options} -- ./app"),
        format!("env {} ./app", preloaded(options)),
        format!("env {} ./app", preloaded("only=handel")),
    ] {
        dir.sh("rm -f go background.err; touch background.err").ok();
        let mut running = Background::shell(&dir, &script);
        let warning = "'handel' matches no function so far; a glob matches the whole name, and the nearest are handle";
        until("it is reported", || dir.read("background.err").contains(warning).then_some(()));
        dir.write("go", "");
        running.ended();
        assert_eq!(dir.read("background.err").matches("handel").count(), 1, "{script}");
        assert!(
            dir.report("run.fdr").0["caveats"]
                .to_string()
                .contains("'handel' matches no function;")
        );
    }
}
