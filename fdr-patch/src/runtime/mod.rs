//! libfdr: what runs inside a C, C++ or Rust program to record its sleds and hooks.

mod api;
mod clone;
mod code;
mod describe;
mod environment;
mod event;
mod exec;
mod exports;
mod handover;
mod heap;
mod hooks;
mod island;
mod loader;
mod next;
mod sled;
mod sleds;
mod stub;
mod unwind;
mod xray;

#[global_allocator]
static ALLOCATOR: heap::Heap = heap::Heap::new();

/// Other copies of `fdr-writer` in the process find this, and record through it.
#[unsafe(export_name = "fdr_runtime_v1")]
static RUNTIME: &fdr_writer::__internal::Runtime = &fdr_writer::__internal::RUNTIME;
