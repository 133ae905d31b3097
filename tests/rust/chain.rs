//! A chain of async functions over a large future, nearly as long and as deep as plain ones may be.

use std::task::{Context, Waker};

macro_rules! chain {
    ($first:ident $second:ident $($rest:ident)*) => {
        #[fdr_writer::instrument]
        async fn $first() -> u8 {
            $second().await
        }
        chain!($second $($rest)*);
    };
    ($last:ident) => {
        async fn $last() -> u8 {
            let buffer = [1; 32 << 10];
            std::future::ready(()).await;
            std::hint::black_box(&buffer)[0]
        }
    };
}

chain!(a b c d e f g h i j k l m n o p q r s t u v w x y);

fn main() {
    // Each plain level takes two copies of its callee's future.
    let thread = std::thread::Builder::new().stack_size(25 * 2 * (32 << 10) * 12 / 10);
    let poll = || Box::pin(a()).as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
    assert!(thread.spawn(poll).unwrap().join().unwrap());
}
