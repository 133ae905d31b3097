//! Functions of every form, once plain and once instrumented. Both must build without a warning,
//! in every edition, and do the same.

#![deny(warnings, clippy::pedantic)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::future::Future;
use std::task::{Context, Poll, Waker};

struct Allocator;

#[fdr_writer::instrument]
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(layout) }
    }
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

thread_local!(static DROPS: RefCell<String> = const { RefCell::new(String::new()) });

/// Notes when it is dropped.
struct Noisy(char);

impl Drop for Noisy {
    fn drop(&mut self) {
        DROPS.with_borrow_mut(|drops| drops.push(self.0));
    }
}

fn poll_once<F: Future>(future: F) -> Option<F::Output> {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

fn sendable<T: Send>(value: T) -> T {
    value
}

/// The test writes `forms_body.rs` into both.
mod plain {
    // BODY
}

#[fdr_writer::instrument]
mod marked {
    // BODY
}

macro_rules! from_fragments {
    ($visibility:vis $name:ident $body:block, $sum:expr, $item:item) => {
        #[fdr_writer::instrument]
        mod fragments {
            $item
            $visibility fn $name() -> u8 $body
            pub const DOUBLE: usize = $sum * 2;
            pub fn double() -> usize {
                $sum * 2
            }
            pub fn after_attribute(array: [u8; $sum * 2]) -> usize {
                #![allow(unused)]
                array.len() + $sum * 2
            }
        }
    };
}

from_fragments!(pub one { 1 }, 1 + 2, pub fn two() -> u8 { 2 });

fn main() {
    let drops = || DROPS.take();
    plain::check();
    let expected = drops();
    marked::check();
    assert_eq!(drops(), expected);
    assert_eq!([fragments::one(), fragments::two()], [1, 2]);
    let doubles = [fragments::DOUBLE, fragments::double(), fragments::after_attribute([0; 6])];
    assert_eq!(doubles, [6, 6, 12]);
    println!("{} drops", expected.len());
}
