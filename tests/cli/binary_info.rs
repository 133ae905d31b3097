//! `fdr info BINARY`.

use crate::support::Dir;

#[test]
fn says_what_is_instrumented_or_what_to_do() {
    let dir = Dir::new();
    dir.write("a.c", "int one(void) { return 1; }\nint main(void) { return one() - 1; }\n");
    dir.write("a.rs", "fn main() {}");
    for (build, expected) in [
        ("fdr cc gcc a.c", "2 functions with 4 sleds\n"),
        ("fdr cc clang -s a.c", "2 functions with 4 sleds\n  it is stripped"),
        ("fdr cc gcc -static a.c", "libfdr is linked in"),
        ("fdr cc gcc -c a.c; gcc -static a.o", "link it with `fdr cc`"),
        ("gcc -finstrument-functions a.c", "2 functions with -finstrument-functions hooks"),
        ("gcc a.c", "nothing is instrumented\n  compile and link it with `fdr cc`"),
        ("fdr cc gcc -fuse-ld=gold -Wl,--gc-sections a.c", "link with bfd or lld"),
        ("rustc a.rs -o a.out", "nothing is instrumented\n  build it with `fdr cargo build`"),
    ] {
        let output = dir.sh(&format!("{build}; fdr info a.out")).ok();
        assert!(output.stdout.contains(expected), "{output}");
    }
    dir.fdr(&["info", "a.o"]).fails_with("it is not linked");
    dir.sh("head -c 100 a.out > cut; fdr info cut").fails_with("not a sound ELF file");
}
