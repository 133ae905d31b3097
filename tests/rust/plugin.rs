//! A library for `host.rs` to load.

#[fdr_writer::instrument]
#[unsafe(no_mangle)]
pub extern "C" fn plugin_run(callback: extern "C" fn()) {
    callback();
}
