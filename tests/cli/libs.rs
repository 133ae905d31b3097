//! `fdr libs`: where the embedded libraries are written, and where they are not.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::support::{Dir, FDR, run};

/// The path of libfdr.so for a user whose home is `home`, with `tmp` as the fallback.
fn shared(dir: &Dir, home: &str) -> PathBuf {
    fs::create_dir_all(dir.path("tmp")).unwrap();
    let mut command = dir.command(FDR);
    command.env_remove("XDG_CACHE_HOME").env("HOME", dir.path(home)).env("TMPDIR", dir.path("tmp"));
    run(command.args(["libs", "--shared"])).ok().stdout.trim_end().into()
}

#[test]
fn a_missing_or_cut_file_is_written_again() {
    let dir = Dir::new();
    let path = shared(&dir, "home");
    assert!(path.starts_with(dir.path("home/.cache/fdr")), "{path:?}");
    let whole = fs::read(&path).unwrap();
    fs::write(&path, "cut").unwrap();
    assert!(fs::read(shared(&dir, "home")).unwrap() == whole);
    fs::remove_file(&path).unwrap();
    assert!(fs::read(shared(&dir, "home")).unwrap() == whole);
}

#[test]
fn an_unfit_home_is_passed_over() {
    let dir = Dir::new();
    dir.write("file", "");
    dir.write("open/.cache/fdr/other", "");
    fs::set_permissions(dir.path("open/.cache/fdr"), fs::Permissions::from_mode(0o777)).unwrap();
    dir.write("linked/.cache/other", "");
    symlink(dir.path("linked"), dir.path("linked/.cache/fdr")).unwrap();
    for home in ["a b", "a:b", "$LIB", "file", "open", "linked"] {
        assert!(shared(&dir, home).starts_with(dir.path("tmp")), "{home}");
    }
}

#[test]
fn an_installed_copy_links_through_pkg_config() {
    let dir = Dir::new();
    dir.write("app.c", "#include <fdr.h>\nint main(void) { return 0; }\n");
    let output = dir.sh("export PKG_CONFIG_PATH=$(fdr libs --install usr --pkg-config-dir)
        gcc app.c -Wl,--no-as-needed $(pkg-config --cflags --libs fdr) -o dynamic
        gcc -static -Wl,--fatal-warnings app.c $(pkg-config --static --cflags --libs fdr) -o static
        ./dynamic && ./static && ldd dynamic && readelf -d usr/lib/libfdr.so");
    let output = output.ok();
    for expected in [dir.path("usr/lib/libfdr.so").to_str().unwrap(), "NOW NODELETE"] {
        assert!(output.stdout.contains(expected), "{output}");
    }
}
