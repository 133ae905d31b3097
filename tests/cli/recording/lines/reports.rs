//! The formats of line coverage, its filters, and what is said when the build's files do not fit.

use super::*;

const SOURCE: &str = "#include \"lib/half.h\"
int never(void) {
\treturn 1 < 2; /* <b>&\x1b */
}
int main(int argc, char **argv) {
  if (argc > 1)
    return never();
  return half(0);
}
";

fn recorded(compiler: &str) -> Dir {
    let dir = Dir::new();
    dir.write("lib/half.h", "static int half(int x) {\n  return x / 2;\n}\n");
    dir.compile(&format!("--lines {compiler}"), "app.c", SOURCE);
    dir.sh("fdr record -- ./app").ok();
    dir
}

#[test]
fn each_format_has_the_lines_and_the_branches() {
    let dir = recorded("gcc");
    let table = dir.sh("fdr coverage run.fdr").ok();
    let sums = "5 of 8 lines ran (62.5%)\n1 of 2 branches were taken (50.0%)\n2 of 3 functions ran (66.6%)\n";
    assert!(table.stdout.ends_with(sums) && table.stdout.contains("app.c  2-3, 7\n"), "{table}");
    assert_eq!(table.stderr, "");

    let json = dir.sh("fdr coverage run.fdr --format json").ok().json();
    assert_eq!(json["lines"], serde_json::json!({ "covered": 5, "total": 8, "exact": true }));
    assert_eq!(
        json["files"][0]["line_counts"][2],
        serde_json::json!({ "line": 5, "count": 1, "exact": true })
    );

    let site = dir.sh("fdr coverage run.fdr --format lcov -o run.info && genhtml --branch-coverage run.info -o site").ok();
    assert!(
        site.stdout.contains("(5 of 8 lines)") && site.stdout.contains("(1 of 2 branches)"),
        "{site}"
    );
    assert_eq!(site.stderr, "");

    dir.write(
        "read.py",
        "import sys, xml.etree.ElementTree as tree
root = tree.parse(sys.stdin).getroot()
print(root.get('line-rate'), [one.get('filename') for one in root.iter('class')])
print([line.get('condition-coverage') for line in root.iter('line') if line.get('branch') == 'true'])",
    );
    let read = dir.sh("fdr coverage run.fdr --format cobertura | python3 read.py").ok().stdout;
    assert_eq!(read, "0.625 ['app.c', 'lib/half.h']\n['50% (1/2)']\n");

    let page = dir.sh("fdr coverage run.fdr --format html").ok().stdout;
    let row =
        "<tr class=\"never\"><td>3<td>0<td><td>\treturn 1 &lt; 2; /* &lt;b&gt;&amp;\\u{1b} */</tr>";
    assert!(
        page.contains(row) && page.contains("<tr class=\"part\"><td>6<td>1<td>1 of 2"),
        "{page}"
    );
}

#[test]
fn exclusions_go_by_path_or_name_and_the_threshold_by_what_is_left() {
    let dir = recorded("gcc");
    let lines = |flags: &str| {
        dir.sh(&format!("fdr coverage run.fdr {flags} --format json")).ok().json()["lines"]["total"]
            .clone()
    };
    for excluded in [
        "lib",
        "lib/",
        "./lib/half.h",
        "'*.h'",
        "half.h",
        "half",
        "file:lib/*",
        "$PWD/lib",
        "never",
    ] {
        assert_eq!(lines(&format!("--exclude {excluded}")), 6, "{excluded}");
    }
    assert_eq!([lines("--file lib"), lines("--function main")], [2, 4]);
    let typo = dir.sh("fdr coverage run.fdr --exclude hlaf").ok();
    assert!(typo.stderr.contains("no file or function matches `hlaf`"), "{typo}");
    dir.sh("fdr coverage run.fdr --fail-under-lines 63")
        .fails_with("5 of 8 lines ran (62.5%), which is under 63%");
    dir.sh("fdr coverage run.fdr --fail-under-lines 83% --exclude never").ok();
}

#[test]
fn files_of_another_build_give_a_cure_and_no_lines() {
    let dir = recorded("gcc");
    dir.sh("GCOV=/bin/true fdr coverage run.fdr").fails_with("they need gcov 1");
    dir.sh("fdr convert run.fdr --to profraw -o out").fails_with("use --to gcda for gcc");
    dir.sh("echo 'int more;' >> app.c && fdr cc --lines gcc -frandom-seed=1 app.c -o app").ok();
    dir.sh("fdr coverage run.fdr").fails_with("app.gcno is of another build");
    dir.sh("rm app.gcno; fdr coverage run.fdr")
        .fails_with("app.gcno, which gcc wrote with the build");

    let dir = recorded("clang-19");
    dir.sh("mkdir kept && cp app kept && echo 'int more(void) { return 2; }' >> app.c").ok();
    dir.sh("fdr cc --lines clang-19 app.c -o app && fdr coverage run.fdr")
        .fails_with("app has changed since the recording");
    assert_eq!(count_of(&dir, "run.fdr --debug-dir kept", "app.c", "return half"), 1);
}

#[test]
fn gcda_files_stay_in_their_directory() {
    let dir = Dir::new();
    dir.write("one/app.c", "int other(void);\nint main(void) { return other(); }");
    dir.write("two/other.c", "int other(void) { return 0; }");
    dir.sh("cd one && fdr cc --lines gcc -c app.c && fdr cc --lines gcc -c ../two/other.c -o ../two/other.o").ok();
    dir.sh("fdr cc --lines gcc one/app.o two/other.o -o app && fdr record -- ./app").ok();
    let written =
        dir.sh("fdr convert run.fdr --to gcda -o out/deep && find . -name '*.gcda' | sort").ok();
    assert_eq!(written.stdout, "./out/deep/one/app.gcda\n./out/deep/two/other.gcda\n");
    dir.sh("mkdir linked && ln -s ../two linked/two && fdr convert run.fdr --to gcda -o linked")
        .fails_with("symbolic link");
    dir.sh(
        "test ! -e two/other.gcda && fdr convert run.fdr --to gcda -o . && test -s two/other.gcda",
    )
    .ok();
    dir.sh("fdr convert run.fdr --to gcda").fails_with("give -o DIR");
}

#[test]
fn lcov2_ends_each_function_where_its_counts_agree() {
    let dir = Dir::new();
    let source = "void unused() {\n}\n#define ONE 1\nint main(int c, char **) {\n  auto never = [c] { return c; };
  return c > 5 ? never() : ONE - 1;\n}\n";
    dir.compile("--lines clang++-19", "app.cc", source);
    let text = dir.sh("fdr record -- ./app; fdr coverage run.fdr --format lcov2").ok().stdout;
    for line in ["FN:1,2,_Z6unusedv\n", "FN:4,7,main\n", "FN:5,5,", "{lambda()}\n"] {
        assert!(text.contains(line), "{text}");
    }
}
