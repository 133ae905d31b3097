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

use fdr_core::dwarf::Line;
use fdr_writer::interface::sources::{
    FunctionInfo, ObjectFile, Signature, Source, Stamping, site_word,
};

use super::handlers;
use super::objects::{self, Object};
use crate::sources::sleds::Sleds;
use crate::sources::{Instrumented, Sites};

pub struct RoutedSleds {
    pub sleds: Instrumented<Sleds>,
    /// What the recorder last asked for.
    asked: Vec<u32>,
    stamping: Stamping,
    /// What the sleds were last given.
    words: Vec<u32>,
}

impl RoutedSleds {
    pub fn new(sleds: Instrumented<Sleds>) -> RoutedSleds {
        let off = vec![0; sleds.count()];
        RoutedSleds { sleds, asked: off.clone(), stamping: Stamping::Tsc, words: off }
    }

    /// The object that XRay's ids know these sleds by, if they have been given a number.
    pub fn object(&self) -> Option<&'static Object> {
        let first = self.sleds.sites.functions().first()?;
        objects::starting_with(self.sleds.image.address(*first))
    }

    /// Lets the handlers and the translation know the recorder's words.
    pub fn publish(&self, object: &Object) {
        for ((function, &asked), index) in object.functions.iter().zip(&self.asked).zip(0..) {
            function.recorder_word.store(asked, Relaxed);
            if asked != 0 {
                object.first_recorded.store((asked & site_word::ID).wrapping_sub(index), Relaxed);
            }
        }
    }

    /// Gives the functions at these indices the words that they should have now. Signal-safe.
    pub fn refresh(&mut self, indices: Range<usize>) -> io::Result<()> {
        let (object, first) = (self.object(), indices.start);
        let wanted = |index| route(object, index, self.asked.get(index).copied().unwrap_or(0));
        // Counting needs no exits, but handlers do.
        let stamping = match self.stamping {
            Stamping::Nothing if handlers::is_diverted() => Stamping::Tsc,
            asked => asked,
        };
        let words = self.words.get_mut(indices.clone()).unwrap_or_default();

        // A sled's bytes change one by one, so it passes through off on its way to another id.
        let mut has_new_id = false;
        for (index, word) in indices.clone().zip(&mut *words) {
            if *word != 0 && wanted(index) != 0 && (*word ^ wanted(index)) & site_word::ID != 0 {
                *word = 0;
                has_new_id = true;
            }
        }
        if has_new_id {
            self.sleds.sites.patch(first, words, stamping)?;
        }
        for (index, word) in indices.zip(&mut *words) {
            *word = wanted(index);
        }
        self.sleds.sites.patch(first, words, stamping)
    }
}

/// The word for the function at an index, where the recorder has `asked` for one.
fn route(object: Option<&Object>, index: usize, asked: u32) -> u32 {
    if let Some(object) = object
        && let Some(function) = object.functions.get(index)
        && function.is_patched.load(Relaxed)
    {
        let is_direct = !handlers::is_diverted() && function.has_entry;
        // Only the executable's ids fit in a word as XRay has them.
        let is_only_handled = asked == 0 && object.number == 0;
        let flags = if is_only_handled { site_word::HANDLED } else { site_word::DIVERTED };
        let diverted = flags | (object.first_diverted + index as u32);
        return if is_direct { asked } else { diverted };
    }
    if handlers::is_exclusive() { 0 } else { asked }
}

impl Source for RoutedSleds {
    fn file(&self) -> &ObjectFile {
        self.sleds.file()
    }

    fn count(&self) -> usize {
        self.sleds.count()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        self.sleds.describe(add);
    }

    fn lines(&self) -> Vec<Option<Line>> {
        self.sleds.lines()
    }

    fn signatures(&self, indices: &[usize]) -> Option<Vec<Signature>> {
        self.sleds.signatures(indices)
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

    fn apply(&mut self, words: &[u32], stamping: Stamping) -> io::Result<()> {
        for (asked, word) in self.asked.iter_mut().zip(words) {
            *asked = *word;
        }
        self.stamping = stamping;
        if let Some(object) = self.object() {
            self.publish(object);
        }
        self.refresh(0..self.count())
    }
}
