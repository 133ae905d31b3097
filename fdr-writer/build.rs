//! Sets `cfg(recorder)` on targets that can record, and tells dependents about it and about where
//! this crate's source is, so that the `fdr` command's build script can compile libfdr.

fn main() {
    let var = |name| std::env::var(name).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=root={}", var("CARGO_MANIFEST_DIR"));
    if var("CARGO_CFG_TARGET_OS") == "linux"
        && std::path::Path::new("src/arch").join(var("CARGO_CFG_TARGET_ARCH")).is_dir()
        && var("CARGO_CFG_TARGET_POINTER_WIDTH") == "64"
        // `RUSTFLAGS="--cfg fdr_no_recorder"` builds what other targets get.
        && std::env::var_os("CARGO_CFG_FDR_NO_RECORDER").is_none()
    {
        println!("cargo::rustc-cfg=recorder");
        println!("cargo::metadata=recorder=1");
    }
}
