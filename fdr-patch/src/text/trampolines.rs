//! Pages of trampolines within reach of an object's code.
//!
//! Objects that lie near each other share one. None is ever unmapped: a thread may be in it, and the
//! kernel may look at its restartable sequences.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use fdr_writer::interface::sources::Stamping;

use super::near::{self, CodePages};
use super::unwind::Region;
use crate::arch::trampolines::{self, Targets};

#[derive(Clone)]
pub struct TrampolinePage {
    pub addresses: Range<usize>,
    targets: [Targets; Stamping::CLOCKS + 1],
}

impl TrampolinePage {
    pub fn targets(&self, stamping: Stamping) -> Targets {
        self.targets[stamping as usize]
    }
}

/// Used only under the host's lock, so it is never contended.
static PAGES: Mutex<Vec<TrampolinePage>> = Mutex::new(Vec::new());

/// Whether `address` is in one of the pages.
pub fn hold(address: usize) -> bool {
    let known = PAGES.lock().unwrap_or_else(PoisonError::into_inner);
    known.iter().any(|page| page.addresses.contains(&address))
}

/// One that is in reach of all of `code`.
pub fn near(code: &Range<usize>) -> io::Result<TrampolinePage> {
    let mut known = PAGES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(page) = known.iter().find(|page| near::reaches(&page.addresses, code)) {
        return Ok(page.clone());
    }
    let (pages, (targets, len)) = CodePages::new(code, Targets::PAGE_LEN, Targets::write)?;
    let addresses = pages.addresses();
    let region =
        Region::add(addresses.start..addresses.start + len, addresses.start, trampolines::original);
    std::mem::forget((pages, region));
    Ok(known.push_mut(TrampolinePage { addresses, targets }).clone())
}
