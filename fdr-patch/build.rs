//! Sets `cfg(recorder)` where fdr-writer has one, and `cfg(libfdr)` if the feature `runtime` is on too. Tells
//! the `fdr` command's build script, which compiles libfdr, where this crate's source is.

fn main() {
    let is_set = |name| std::env::var_os(name).is_some();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=root={}", std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
    if is_set("DEP_FDR_WRITER_RECORDER") {
        println!("cargo::rustc-cfg=recorder");
        if is_set("CARGO_FEATURE_RUNTIME") {
            println!("cargo::rustc-cfg=libfdr");
        }
    }
}
