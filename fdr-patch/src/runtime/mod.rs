//! libfdr: what runs inside a C, C++ or Rust program to record its sleds and hooks.

mod api;
mod code;
mod event;
mod hooks;
mod island;
mod loader;
mod sled;
mod sleds;
mod unwind;
mod xray;

/// libfdr never calls the program's `malloc`, which may be instrumented, or not ready yet.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// Other copies of `fdr-writer` in the process find this, and record through it.
#[unsafe(export_name = "fdr_runtime_v1")]
static RUNTIME: &fdr_writer::__internal::Runtime = &fdr_writer::__internal::RUNTIME;
