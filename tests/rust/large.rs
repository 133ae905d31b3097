//! A library with more TLS than the loader keeps room for.

use std::cell::RefCell;

thread_local!(static SCRATCH: RefCell<[u8; 4096]> = const { RefCell::new([1; 4096]) });

#[fdr_writer::instrument]
#[inline(never)]
fn scale(factor: f64, index: usize) -> f64 {
    factor * f64::from(SCRATCH.with_borrow(|bytes| bytes[index]))
}

#[fdr_writer::instrument]
#[unsafe(no_mangle)]
pub extern "C" fn plugin_run(callback: extern "C" fn()) {
    callback();
    std::thread::spawn(|| assert!((0..4096).all(|index| scale(1.5, index) == 1.5))).join().unwrap();
}
