//! The spans of one subscriber that are being recorded, by their ids.
//!
//! The subscriber's own storage would cost a lock and an allocation for each. This is a table of fixed size that takes
//! memory only where it is used. One exchange of a key decides who has a place. `tracing` orders the rest: a span is
//! made before anyone else has its id, and closed after everyone has let go of it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::panicking;

use fdr_core::record::{MetaKind, TaskEnd, Word};
use zerocopy::IntoBytes;

use super::callsite::Site;
use crate::abi::{Bytes, Call, Origin, PENDING, TaskState};
use crate::arch::stack_pointer;
use crate::client::task_runtime;
use crate::instrument::values::Values;
use crate::sys::mapping::Mapping;

const SETS: usize = 32 << 10;
const WAYS: usize = 8;
/// The words of the record of a span's fields.
const FIELD_WORDS: usize = 50;

/// What has made a span.
#[derive(Clone, Copy)]
pub enum Parent {
    /// Whatever the thread is in.
    Current,
    /// Nothing.
    None,
    /// The span with this id.
    Span(u64),
}

#[repr(C, align(64))]
struct Span {
    state: TaskState,
    site: Site,
    origin: Origin,
    began_in_panic: bool,
    /// It orders nothing.
    has_panicked: AtomicBool,
    field_bytes: u16,
    fields: [MaybeUninit<u64>; FIELD_WORDS],
}

const _: () = assert!(size_of::<Span>() == 512);

#[repr(C)]
struct Table {
    /// Ids, or zeros.
    keys: [[AtomicU64; WAYS]; SETS],
    /// Those of one way lie together, so that the pages of the later ways are seldom touched.
    spans: [[UnsafeCell<MaybeUninit<Span>>; SETS]; WAYS],
}

impl Table {
    /// The registry counts up from zero in the low bits of an id, has a thread's number above them, and in the top
    /// 13 counts the uses of that place. Any other ids work as well, only on more pages.
    #[inline(always)]
    fn set_of(id: u64) -> usize {
        let thread = id << 13 >> 45;
        id.wrapping_add(thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % SETS
    }

    /// The key and the place of the first of an id's ways that `is_it`.
    #[inline(always)]
    fn way(&self, id: u64, is_it: impl Fn(&AtomicU64) -> bool) -> Option<(&AtomicU64, *mut Span)> {
        let set = Table::set_of(id);
        let way = self.keys[set].iter().position(is_it)?;
        Some((&self.keys[set][way], self.spans[way][set].get().cast()))
    }

    /// # Safety
    ///
    /// The span with this id, if there is one, must have been made and must not be closed while the result lives.
    #[inline(always)]
    unsafe fn find(&self, id: u64) -> Option<(&AtomicU64, &Span)> {
        let (key, span) = self.way(id, |key| key.load(Relaxed) == id)?;
        // SAFETY: by the caller's promise, `Spans::make` has written it and nobody does so now.
        Some((key, unsafe { &*span }))
    }
}

/// The table, which is mapped for the first span that is recorded.
#[derive(Default)]
pub struct Spans(OnceLock<Option<Mapping>>);

impl Spans {
    #[inline(always)]
    fn table(&self) -> Option<&Table> {
        let start = self.0.get()?.as_ref()?.addresses().start;
        // SAFETY: the mapping is as large as a table, is aligned to a page, and began as zeros, which are an empty one.
        Some(unsafe { &*std::ptr::with_exposed_provenance(start) })
    }

    /// Takes a new span, unless its callsite is off. `set_fields` is for its `fields` values.
    ///
    /// # Safety
    ///
    /// The id must not be zero or that of another span that is open, and nobody may use it before this returns. A parent
    /// must be open.
    #[inline(always)]
    pub unsafe fn make(
        &self,
        (id, parent): (u64, Parent),
        site: Site,
        fields: usize,
        set_fields: impl FnOnce(&mut Values<'_>),
    ) {
        let (word @ 1.., Some(host)) = (site.word(), task_runtime()) else { return };
        self.0.get_or_init(|| Mapping::private(size_of::<Table>()).ok());
        // Pairs with the store in `close`.
        let take = |key: &AtomicU64| {
            key.load(Relaxed) == 0 && key.compare_exchange(0, id, Acquire, Relaxed).is_ok()
        };
        let Some((table, (_, place))) =
            self.table().and_then(|table| Some((table, table.way(id, take)?)))
        else {
            return (host.lose_call)(word);
        };
        let origin = match parent {
            Parent::Current => (host.origin)(),
            Parent::None => Origin(0),
            // SAFETY: the caller's promise.
            Parent::Span(id) => unsafe { table.find(id) }
                .map_or(Origin(0), |(_, span)| (host.origin_of)(&span.state)),
        };
        let span = Span {
            state: TaskState::default(),
            site,
            origin,
            began_in_panic: panicking(),
            has_panicked: AtomicBool::new(false),
            field_bytes: 0,
            fields: [MaybeUninit::uninit(); FIELD_WORDS],
        };
        // SAFETY: the key makes the place ours, and nobody else has the id yet. It is whole before the program's code,
        // which may panic, formats a field.
        let span = unsafe {
            place.write(span);
            &mut *place
        };
        if fields > 0 && site.wants_values() {
            let mut values = Values::new(&mut span.fields, fields);
            set_fields(&mut values);
            span.field_bytes = values.finish().len() as u16;
        }
    }

    /// The callsite of a span that is being recorded.
    ///
    /// # Safety
    ///
    /// The caller must have a handle of the span, as for the next two.
    pub unsafe fn site(&self, id: u64) -> Option<Site> {
        // SAFETY: the handle keeps it open.
        Some(unsafe { self.table()?.find(id) }?.1.site)
    }

    /// Records that the thread enters a span.
    ///
    /// # Safety
    ///
    /// See [`site`](Self::site).
    #[inline(always)]
    pub unsafe fn enter(&self, id: u64) {
        // SAFETY: the handle keeps it open.
        let found = self.table().and_then(|table| unsafe { table.find(id) });
        let (Some((_, span)), Some(host)) = (found, task_runtime()) else { return };
        // SAFETY: `Values` has written that many bytes.
        let fields = unsafe {
            std::slice::from_raw_parts(span.fields.as_ptr().cast(), span.field_bytes.into())
        };
        (host.begin_poll)(&span.state, &span.call(fields), span.origin);
    }

    /// Records that it leaves one.
    ///
    /// # Safety
    ///
    /// See [`site`](Self::site).
    #[inline(always)]
    pub unsafe fn exit(&self, id: u64) {
        // SAFETY: the handle keeps it open.
        let found = self.table().and_then(|table| unsafe { table.find(id) });
        let (Some((_, span)), Some(host)) = (found, task_runtime()) else { return };
        let unwound = Word::meta(MetaKind::UNWOUND, 0, 0);
        let mut extra = &[][..];
        // The panic may enter it once more, to drop its future.
        if panicking() && !span.began_in_panic && !span.has_panicked.swap(true, Relaxed) {
            extra = unwound.as_bytes();
        }
        (host.end_poll)(&span.state, &span.call(extra), PENDING);
    }

    /// Records the end of a span, and forgets it.
    ///
    /// # Safety
    ///
    /// Nobody may use its id meanwhile, or later before a span is made with it.
    #[inline(always)]
    pub unsafe fn close(&self, id: u64) {
        // SAFETY: only this call closes it.
        let found = self.table().and_then(|table| unsafe { table.find(id) });
        let (Some((key, span)), Some(host)) = (found, task_runtime()) else { return };
        let outcome =
            if span.has_panicked.load(Relaxed) { TaskEnd::PANICKED } else { TaskEnd::READY };
        (host.end_call)(&span.state, &span.call(&[]), outcome);
        // Pairs with the exchange in `make`.
        key.store(0, Release);
    }
}

impl Span {
    #[inline(always)]
    fn call<'a>(&self, extra: &'a [u8]) -> Call<'a> {
        Call {
            word: self.site.word(),
            what: Call::SPAN,
            stack: stack_pointer(),
            extra: Bytes::new(extra),
        }
    }
}
