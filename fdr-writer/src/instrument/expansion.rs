//! What the macros' expansions name. No part of the API.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, PoisonError};

use fdr_core::table::Function;
pub use fdr_macros::inherited;
pub use linkme;

pub use super::arguments::{debugged, displayed, plain};
pub use super::frame::{Frame, wants_values};
pub use super::task::Task;
pub use crate::abi::{Bytes, MacroFunction};
pub use crate::client::constructor::FDR_SITES;

/// Puts a macro function in the table and gives a reference to it. The path of `$item` gives the name, unless
/// there is one. libfdr turns off the sled of the function around an item called `__fdr_site`, and that of its async block
/// if `$static` is `__FDR_TASK`.
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($item:ident, $static:ident, $name:expr, $is_async:expr, $file:expr, $line:expr, $arguments:expr, $slow:expr) => {{
        extern "C" fn $item() -> $crate::__private::Bytes<'static> {
            $crate::__private::name($name, ::core::any::type_name_of_val(&$item))
        }
        #[$crate::__private::linkme::distributed_slice($crate::__private::FDR_SITES)]
        #[linkme(crate = $crate::__private::linkme)]
        static $static: $crate::__private::MacroFunction =
            $crate::__private::macro_function($item, $is_async, $file, $line, $arguments, $slow);
        &$static
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __scope {
    ($name:expr) => {
        let _scope = $crate::__private::Frame::enter($crate::__site!(
            __fdr_scope,
            __FDR_SITE,
            const { $name },
            false,
            ::core::file!(),
            ::core::line!(),
            "",
            0
        ));
    };
}

/// One that is off.
pub const fn macro_function(
    name: extern "C" fn() -> Bytes<'static>,
    is_async: bool,
    file: &'static str,
    line: u32,
    arguments: &'static str,
    slow_nanos: u64,
) -> MacroFunction {
    let file = Bytes::new(file.as_bytes());
    let arguments = Bytes::new(arguments.as_bytes());
    let flags = if is_async { Function::ASYNC } else { 0 };
    MacroFunction {
        word: AtomicU32::new(0),
        exit_word: AtomicU32::new(0),
        flags,
        line,
        name,
        file,
        arguments,
        slow_nanos,
    }
}

/// A macro function's name: `given`, or else the path of the function around `item`.
///
/// The host asks for it when a recording takes up this object's functions, before it turns any on. That
/// is how calls that time themselves learn of a new recording.
pub fn name(given: &'static str, item: &'static str) -> Bytes<'static> {
    crate::client::self_timed::forget_earlier_calls();
    Bytes::new(if given.is_empty() { parent(item) } else { given }.as_bytes())
}

/// The path of the function around `item`, without the closures that async bodies count as.
fn parent(item: &'static str) -> &'static str {
    const CLOSURE: &str = "::{{closure}}";
    /// The few paths that are no slice of the compiler's, each made once.
    static REWRITTEN: Mutex<Vec<&str>> = Mutex::new(Vec::new());

    let path = item.rsplit_once("::").map_or(item, |(path, _)| path).trim_end_matches(CLOSURE);
    if !path.contains(CLOSURE) {
        return path;
    }
    let path = path.replace(CLOSURE, "");
    let mut rewritten = REWRITTEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = rewritten.iter().find(|known| **known == path) {
        return known;
    }
    let path = path.leak();
    rewritten.push(path);
    path
}

/// Makes a `move` closure or async block take the whole of a value.
#[inline(always)]
pub fn capture<T: ?Sized>(_: &T) {}

/// Calls a closure as `FnOnce`, which lets its result borrow through what it captured.
#[inline(always)]
pub fn run<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Carries an `async fn`'s result type into an async block. It is `Send` whatever the type is.
pub struct Output<T>(PhantomData<fn() -> T>);

impl<T> Output<T> {
    /// Stands for a type yet to be inferred.
    #[inline(always)]
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Output(PhantomData)
    }

    /// For type checking only.
    pub fn value(&self) -> T {
        unreachable!("the expansion calls this under `if false`")
    }
}
