use std::error::Error;
use std::fmt::{Debug, Display};
use std::future::{Future, pending, ready};
use std::panic::Location;

use crate::{Noisy, poll_once, sendable};

fn generic<T: Into<u64>, const N: usize>(values: [T; N]) -> impl Iterator<Item = u64> {
    IntoIterator::into_iter(values).map(Into::into)
}

fn never() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

unsafe extern "C" fn foreign(pointer: *const u8) -> u8 {
    unsafe { *pointer }
}

fn coerces(text: &str) -> Result<Box<dyn Display>, Box<dyn Error>> {
    if text.is_empty() {
        return Ok(Box::new("nothing"));
    }
    Ok(Box::new(text.parse::<u8>()?))
}

fn inner_attributes() -> u8 {
    //! Has an inner comment.
    #![expect(unused_variables)]
    const FIRST: u8 = 1;
    let unused = 2;
    FIRST
}

#[track_caller]
fn caller() -> u32 {
    Location::caller().line()
}

#[track_caller]
fn caller_later() -> impl Future<Output = u32> {
    ready(Location::caller().line())
}

#[expect(dead_code)]
fn never_called() {}

#[rustfmt::skip]
async fn on_one_line() -> u8 { ready(1).await }

async fn never_later() -> ! {
    pending::<()>().await;
    never()
}

async fn coerces_later(
    text: &str,
) -> Result<Box<dyn Display + Send>, Box<dyn Error + Send + Sync>> {
    if ready(text.is_empty()).await {
        return Ok(Box::new("nothing"));
    }
    Ok(if text == "x" { Box::new('x') } else { Box::new(text.parse::<u8>()?) })
}

async fn opaque_later(mut value: impl Debug + Default) -> Result<impl Debug, Box<dyn Error>> {
    #![allow(unused_assignments)]
    struct Local;
    ready(Local).await;
    "1".parse::<u8>()?;
    Ok(std::mem::take(&mut value))
}

async fn makes_what_cannot_be_sent() -> std::rc::Rc<u8> {
    let value = ready(1).await;
    std::rc::Rc::new(value)
}

async fn conditional(#[cfg(any())] absent: u8, #[expect(unused_variables)] unused: u8) {
    ready(()).await;
}

struct Tagged<const N: usize, T>(T);

fn braces_in_its_type() -> Tagged<{ 1 + 1 }, impl Debug> {
    Tagged(1)
}

async fn ignores(_text: String) {
    ready(()).await;
}

fn cloneable() -> impl Future<Output = u8> + Clone {
    ready(1)
}

fn unpinned() -> impl Future<Output = u8> + Unpin + Send {
    ready(1)
}

struct Pair(Noisy, Noisy);

/// Parameters that are used, unused, ignored, half bound and maybe moved; a local; a temporary.
impl Pair {
    fn drops(self, a: Noisy, _b: Noisy, _: Noisy, Pair(d, _): Pair, f: Noisy) -> bool {
        let _local = Noisy('l');
        if a.0 == self.1.0 {
            drop((f, a, d));
        }
        Noisy('t').0.is_numeric()
    }

    async fn drops_later(self, a: Noisy, _b: Noisy, _: Noisy, Pair(d, _): Pair, f: Noisy) -> bool {
        let _local = Noisy('l');
        if a.0 == self.0.0 {
            pending::<()>().await;
            drop((f, a, d));
        }
        Noisy('t').0.is_numeric()
    }

    fn drops_first(self, a: Noisy, _b: Noisy, _: Noisy, Pair(d, _): Pair, f: Noisy) -> impl Future {
        let _local = Noisy('l');
        if a.0 == self.0.0 {
            drop((f, a, d));
            return ready('r');
        }
        ready(Noisy('t').0)
    }

    async fn lend(&mut self) -> &mut char {
        ready(()).await;
        &mut self.0.0
    }

    fn lend_now(&mut self) -> impl Future<Output = &mut char> + '_ {
        ready(&mut self.1.0)
    }
}

trait Native {
    async fn by_default(&self) -> u8 {
        ready(1).await
    }
}

impl Native for Pair {}

pub fn check() {
    let pair = || Pair(Noisy('x'), Noisy('y'));
    assert_eq!(generic([1u8, 2]).sum::<u64>(), 3);
    assert!(std::panic::catch_unwind(never).is_err());
    assert_eq!(unsafe { foreign(b"a".as_ptr()) }, b'a');
    assert_eq!(coerces("").unwrap().to_string(), "nothing");
    assert!(coerces("x").is_err());
    assert_eq!(inner_attributes(), 1);
    assert_eq!(format!("{:?}", braces_in_its_type().0), "1");
    assert_eq!(poll_once(ignores(String::new())), Some(()));
    assert_eq!(caller(), line!());
    assert_eq!(poll_once(caller_later()), Some(line!()));
    assert_eq!(poll_once(on_one_line()), Some(1));
    assert!(poll_once(never_later()).is_none());
    assert_eq!(poll_once(sendable(coerces_later("7"))).unwrap().unwrap().to_string(), "7");
    assert_eq!(format!("{:?}", poll_once(opaque_later(3)).unwrap().unwrap()), "3");
    assert_eq!(poll_once(sendable(makes_what_cannot_be_sent())).as_deref(), Some(&1));
    assert_eq!(poll_once(conditional(0)), Some(()));
    assert_eq!(poll_once(cloneable().clone()), poll_once(&mut unpinned()));
    assert_eq!(poll_once(pair().lend()), Some(&mut 'x'));
    assert_eq!(poll_once(pair().lend_now()), Some(&mut 'y'));
    assert_eq!(poll_once(sendable(pair().by_default())), Some(1));
    for first in ['a', 'x'] {
        let rest = || Pair(Noisy('d'), Noisy('e'));
        let later = || pair().drops_later(Noisy(first), Noisy('b'), Noisy('c'), rest(), Noisy('f'));
        pair().drops(Noisy(first), Noisy('b'), Noisy('c'), rest(), Noisy('f'));
        poll_once(later());
        drop(later());
        poll_once(pair().drops_first(Noisy(first), Noisy('b'), Noisy('c'), rest(), Noisy('f')));
    }
}
