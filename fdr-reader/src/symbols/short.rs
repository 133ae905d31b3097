//! Short names for tables. No two functions that may have run get the same, at any width.

use std::borrow::Cow;

use fdr_core::names::plain_path;
use rustc_hash::{FxHashMap, FxHashSet};

use super::labels::Labels;
use crate::model::{Function, FunctionIndex};

/// A label of up to this many characters is short as it is.
const READABLE: usize = 60;
/// No name is made shorter for less room than this.
const LEAST_ROOM: usize = 32;
/// The longest word by which functions of one path are told apart.
const LONGEST_TAG: usize = 24;

struct Short {
    path: Box<str>,
    /// What tells it from others of that path, with a space before it.
    tag: Box<str>,
    /// Whether another function has its whole label.
    is_label_shared: bool,
}

pub(crate) struct ShortNames {
    names: FxHashMap<FunctionIndex, Short>,
    /// How many paths end in each text.
    ends: FxHashMap<Box<str>, u32>,
}

/// The path, and what is left of it without each of its first parts.
fn ends(path: &str) -> impl Iterator<Item = &str> {
    /// Bounds the memory for a path of any length.
    const MOST_PARTS: usize = 8;
    let mut starts: Vec<_> =
        path.rmatch_indices("::").take(MOST_PARTS).map(|(at, _)| at + 2).collect();
    starts.push(0);
    starts.into_iter().rev().map(|start| &path[start..])
}

impl ShortNames {
    pub fn of(functions: &[Function], labels: &Labels) -> Self {
        let mut by_path = FxHashMap::<_, Vec<_>>::default();
        for function in functions.iter().filter(|function| function.calls > 0) {
            by_path.entry(plain_path(function.name())).or_default().push(function);
        }
        let mut short = ShortNames { names: FxHashMap::default(), ends: FxHashMap::default() };
        for (path, group) in by_path {
            for end in ends(&path) {
                *short.ends.entry(end.into()).or_default() += 1;
            }
            let labels: Vec<_> = group.iter().map(|function| labels.get(function)).collect();
            let mut uses = FxHashMap::<_, usize>::default();
            for label in &labels {
                *uses.entry(label).or_default() += 1;
            }
            for ((function, label), tag) in group.iter().zip(&labels).zip(tags(&labels)) {
                let own = Short {
                    path: (*path).into(),
                    tag: tag.into(),
                    is_label_shared: uses[label] > 1,
                };
                short.names.insert(function.index, own);
            }
        }
        short
    }

    /// The fullest of a function's names that takes at most `room` characters, or else the shortest.
    pub fn get<'a>(&'a self, function: FunctionIndex, label: &'a str, room: usize) -> Cow<'a, str> {
        let room = room.max(LEAST_ROOM);
        let short = self.names.get(&function);
        if label.chars().count() <= room.min(READABLE)
            && !short.is_some_and(|own| own.is_label_shared)
        {
            return label.into();
        }
        let unlisted = plain_path(label);
        let (path, tag, own_count) = match short {
            Some(own) => (&*own.path, &*own.tag, 1),
            None => (&*unlisted, "", 0),
        };
        let is_its_own = |end: &&str| {
            *end == path || self.ends.get(*end).is_none_or(|&count| count == own_count)
        };
        let fits = |end: &&str| end.chars().count() + tag.chars().count() <= room;
        match ends(path).filter(is_its_own).find(fits) {
            Some(end) => format!("{end}{tag}").into(),
            None => {
                let shortest = ends(path).filter(is_its_own).last().unwrap_or(path);
                cut(format!("{shortest}{tag}"), function, room.max(READABLE)).into()
            }
        }
    }
}

/// A name within `room`. One that is cut gets its function's number.
fn cut(name: String, function: FunctionIndex, room: usize) -> String {
    if name.chars().count() <= room {
        return name;
    }
    let number = format!("... #{}", function.get());
    name.chars().take(room - number.len()).chain(number.chars()).collect()
}

/// The words in which labels first differ, or else numbers.
fn tags(labels: &[&str]) -> Vec<String> {
    let [first, others @ ..] = labels else { return Vec::new() };
    if others.is_empty() {
        return vec![String::new()];
    }
    let is_in_word = |character: char| character.is_alphanumeric() || "_.".contains(character);
    let same_bytes =
        |other: &&str| first.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let same = first.floor_char_boundary(others.iter().map(same_bytes).min().unwrap_or(0));
    let start = first[..same].trim_end_matches(is_in_word).len();
    let word = |label: &&str| {
        let rest = label[start..].trim_start_matches(|character| !is_in_word(character));
        // Of a path, the last part says most.
        let path = rest.split(|character| !is_in_word(character) && character != ':').next();
        path.and_then(|path| path.rsplit("::").next()).unwrap_or_default().to_owned()
    };
    let words: Vec<_> = labels.iter().map(word).collect();
    let are_distinct = words.iter().collect::<FxHashSet<_>>().len() == words.len();
    if are_distinct && words.iter().all(|word| word.len() <= LONGEST_TAG) {
        words.iter().map(|word| format!(" ({word})")).collect()
    } else {
        (1..=labels.len()).map(|number| format!(" #{number}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_of_one_path_are_told_apart_by_a_word_or_a_number() {
        let traits = ["<a::Db as core::fmt::Debug>::fmt", "<a::Db as core::fmt::Display>::fmt"];
        assert_eq!(tags(&traits), [" (Debug)", " (Display)"]);
        assert_eq!(tags(&["f(std::string)", "f(int)", "f()"]), [" (string)", " (int)", " ()"]);
        assert_eq!(tags(&["f(a, b)", "f(a, c)", "f(d)"]), [" #1", " #2", " #3"]);
    }
}
