//! Stands between the recorder and an object's sleds, and decides what each function's sleds get.
//!
//! | Patched by the program | XRay's own mode is recording | Otherwise |
//! |---|---|---|
//! | no | off | the recorder's word |
//! | yes | the recorder's word, or diverted | the recorder's word, or diverted |
//!
//! So under `fdr record` every function is recorded, and handlers see only the patched ones.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::header::Mode;
use fdr_writer::__internal::{FunctionInfo, ObjectFile, Source, word};

use super::handlers;
use super::objects::{self, Object};
use crate::runtime::sleds::Sleds;

pub struct Gated {
    sleds: Sleds,
    /// What the recorder last asked for.
    asked: Vec<u32>,
    mode: Mode,
    /// What the sleds were last given.
    words: Vec<u32>,
}

impl Gated {
    pub fn new(sleds: Sleds) -> Gated {
        let off = vec![0; sleds.count()];
        Gated { sleds, asked: off.clone(), mode: Mode::Ring, words: off }
    }

    pub(super) fn sleds(&self) -> &Sleds {
        &self.sleds
    }

    pub(super) fn object(&self) -> Option<&'static Object> {
        objects::of(&self.sleds)
    }

    /// Lets the handlers and the translation know the recorder's words.
    pub(super) fn publish(&self, object: &Object) {
        for ((function, &asked), index) in object.functions.iter().zip(&self.asked).zip(0..) {
            function.recorder_word.store(asked, Relaxed);
            if asked != 0 {
                object.first_recorded.store((asked & word::ID).wrapping_sub(index), Relaxed);
            }
        }
    }

    /// Gives the functions at these indices the words that they should have now. Signal-safe.
    pub(super) fn refresh(&mut self, part: Range<usize>) -> io::Result<()> {
        let (object, is_diverted) = (self.object(), handlers::is_diverted());
        let wanted = |index: usize| {
            let asked = self.asked.get(index).copied().unwrap_or(0);
            match object.and_then(|object| Some((object.first_slot, object.functions.get(index)?)))
            {
                Some((first_slot, function)) if function.is_patched.load(Relaxed) => {
                    let is_direct = !is_diverted && function.has_entry;
                    if is_direct { asked } else { word::DIVERTED | (first_slot + index as u32) }
                }
                _ if handlers::is_exclusive() => 0,
                _ => asked,
            }
        };
        // Counting needs no exits, but handlers do.
        let mode = if is_diverted { Mode::Ring } else { self.mode };
        let words = self.words.get_mut(part.clone()).unwrap_or_default();

        // A sled's bytes change one by one, so it passes through off on its way to another id.
        let mut has_new_id = false;
        for (index, now) in part.clone().zip(&mut *words) {
            if *now != 0 && wanted(index) != 0 && (*now ^ wanted(index)) & word::ID != 0 {
                (*now, has_new_id) = (0, true);
            }
        }
        if has_new_id {
            self.sleds.apply_from(part.start, words, mode)?;
        }
        part.clone().zip(&mut *words).for_each(|(index, now)| *now = wanted(index));
        self.sleds.apply_from(part.start, words, mode)
    }
}

impl Source for Gated {
    fn file(&self) -> &ObjectFile {
        self.sleds.file()
    }

    fn count(&self) -> usize {
        self.sleds.count()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        self.sleds.describe(add);
    }

    fn leaves_alone(&self, index: usize) -> bool {
        self.sleds.leaves_alone(index)
    }

    fn notice(&self) -> Option<String> {
        self.sleds.notice()
    }

    fn index_at(&self, address: usize) -> Option<usize> {
        self.sleds.index_at(address)
    }

    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()> {
        self.asked.iter_mut().zip(words).for_each(|(to, from)| *to = *from);
        self.mode = mode;
        self.object().inspect(|object| self.publish(object));
        self.refresh(0..self.count())
    }
}
