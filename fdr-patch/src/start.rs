//! The ways into libfdr that the loader takes, and what makes it a library of its own.
//!
//! glibc's start files make every object call `__gmon_start__`, if anyone defines it, just before its
//! constructors. So `dlopen` needs no wrapper, which would change whose `$ORIGIN` and RUNPATH it uses,
//! and a library needs nothing of ours linked in.

use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fdr_writer::interface::events::{self, RUNTIME, Runtime, TASK_RUNTIME, TaskRuntime};
use fdr_writer::interface::sources;
use fdr_writer::interface::system::is_foreign_libc;

use crate::heap::Heap;
use crate::image::{self, Announcement};
use crate::{agent, setup, wrappers, xray};

#[global_allocator]
static ALLOCATOR: Heap = Heap::new();

/// Other copies of `fdr-writer` in the process find this, and record through it.
#[unsafe(export_name = "fdr_runtime_v1")]
static EXPORTED_RUNTIME: &Runtime = &RUNTIME;

#[unsafe(export_name = "fdr_task_runtime_v1")]
static EXPORTED_TASK_RUNTIME: &TaskRuntime = &TASK_RUNTIME;

/// Where `fdr attach` finds the function that takes its orders. It orders nothing: the thread that is started
/// for those comes after the look.
#[unsafe(export_name = "fdr_attach_v1")]
static ATTACH_ENTRY: AtomicUsize = AtomicUsize::new(0);

/// Sets libfdr up, unless that has been done. A constructor of the program may need it before ours has run.
pub fn ensure() {
    if !is_foreign_libc() {
        setup::run(xray::extension());
    }
}

/// It is not exported, so no other copy of libfdr can stand in for it.
#[inline(never)]
extern "C" fn object_loaded() {
    if !is_foreign_libc() {
        ensure();
        wrappers::unwinder::find_next();
        if image::is_loaded_late() {
            wrappers::slots::take_new();
        }
        sources::announce_object();
        if events::is_host() {
            ATTACH_ENTRY.store(agent::carry_out as *const () as usize, Relaxed);
        }
    }
}

#[used]
#[unsafe(link_section = ".init_array.00099")]
static CONSTRUCTOR: extern "C" fn() = object_loaded;

/// A library that was linked with `-nostartfiles` calls nothing of ours, and may not be known yet.
extern "C" fn at_exit() {
    if !is_foreign_libc() && events::is_host() {
        sources::look_for_unannounced();
    }
}

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static DESTRUCTOR: extern "C" fn() = at_exit;

/// Called by each object that is loaded, before its constructors.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    Announcement::make(|| object_loaded());
}

/// A static program names this to pull libfdr out of the archive.
#[unsafe(no_mangle)]
pub extern "C" fn fdr_start() {
    object_loaded();
}

/// gcc's AddressSanitizer refuses to start after a preloaded library unless it is told that this is fine.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
