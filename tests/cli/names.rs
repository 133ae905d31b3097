//! Names and source lines of real programs, whatever became of the binary.

use serde_json::Value;

use crate::support::{Dir, Report};

/// Two files, each with a static function called `init`.
fn program(compiler: &str) -> Dir {
    let dir = Dir::new();
    dir.write("other.c", "\nstatic void init(void) {}\nvoid other(void) { init(); init(); }\n");
    let main = "void other(void);\nvoid idle(void) {}\nstatic void init(void) {}\n\
                int main(void) { init(); other(); }\n";
    dir.compile(&format!("{compiler} -g -Wl,--build-id other.c"), "app.c", main);
    dir
}

/// The file name and line of each function called `name`, and what `fdr coverage` said on stderr.
fn places(dir: &Dir, name: &str, flags: &str) -> (Vec<String>, String) {
    let output = dir.sh(&format!("fdr coverage run.fdr --format json --sort file {flags}")).ok();
    let place = |row: &Value| {
        let file = row["file"].as_str().map_or("?", |path| path.rsplit('/').next().unwrap());
        format!("{file}:{} x{}", row["line"], row["calls"])
    };
    (Report(output.json()).functions(name).map(place).collect(), output.stderr)
}

#[test]
fn static_functions_of_one_name_stay_apart() {
    for compiler in ["clang", "gcc -gz"] {
        let dir = program(compiler);
        let folded = dir.sh("fdr record -o run.fdr -- ./app; fdr convert run.fdr --to folded").ok();
        for stack in ["main;init (app.c) ", "main;other;init (other.c) "] {
            assert!(folded.stdout.contains(stack), "{folded}");
        }
        assert_eq!(places(&dir, "init", "").0, ["app.c:3 x1", "other.c:2 x2"]);
        assert_eq!(places(&dir, "idle", "").0, ["app.c:2 x0"]);
    }
}

#[test]
fn an_optimized_function_has_its_own_line_and_not_that_of_inlined_code() {
    let source = "static inline __attribute__((always_inline)) int inner(int *p) { return p[1] * 3; }\n\n\
                  int outer(int *p) {\n  return inner(p) ? inner(p + 9) : 0;\n}\nint main(void) {}\n";
    for compiler in ["clang -O2 -g", "gcc -O2 -g"] {
        let dir = Dir::new();
        dir.compile(compiler, "app.c", source);
        dir.sh("fdr record -o run.fdr -- ./app").ok();
        assert_eq!(places(&dir, "outer", "").0, ["app.c:3 x0"], "{compiler}");
    }
}

#[test]
fn a_changed_binary_gives_no_lines() {
    for link in ["--build-id", "--build-id=none"] {
        let dir = Dir::new();
        let build = |source| dir.compile(&format!("clang -g -Wl,{link}"), "app.c", source);
        build("int main(void) {}");
        dir.sh("fdr record -o run.fdr -- ./app").ok();
        assert_eq!(places(&dir, "main", "").0, ["app.c:1 x1"]);
        build("\n\nint main(void) { return 0; }");
        let (found, said) = places(&dir, "main", "");
        assert_eq!(found, ["?:null x1"]);
        assert!(said.contains("has changed since the recording"), "{said}");
    }
}

#[test]
fn a_stripped_binary_is_named_by_its_debug_file() {
    let dir = program("clang");
    dir.sh(r#"id=$(readelf -n app | awk '/Build ID/ { print $3 }')
              folder=debug/.build-id/$(echo $id | cut -c-2); mkdir -p $folder
              objcopy --only-keep-debug app $folder/$(echo $id | cut -c3-).debug
              strip app; fdr record -o run.fdr -- ./app"#)
        .ok();
    let folded = dir.sh("fdr convert run.fdr --to folded").ok();
    assert_eq!(folded.stdout.lines().filter(|line| line.starts_with("app+0x")).count(), 4);
    dir.sh("rm app").ok();
    assert_eq!(places(&dir, "other", "--debug-dir debug").0, ["other.c:3 x1"]);
}
