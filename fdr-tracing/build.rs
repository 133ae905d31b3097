//! Sets `cfg(recorder)` where fdr-writer has.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("DEP_FDR_WRITER_RECORDER").is_some() {
        println!("cargo::rustc-cfg=recorder");
    }
}
