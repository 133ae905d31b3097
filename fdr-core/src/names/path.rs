//! A function's *plain path*: its namespaces, its type and its own name, and nothing else.
//!
//! It is the same for every instance of a generic function, and under each of Rust's ways to name a method.
//! The time that it takes is linear in the name's length.

use std::borrow::Cow;

const OPERATOR: &str = "operator";

/// How deep qualified types are followed, as in `<<T as A>::B as C>::f`.
const MAX_NESTING: usize = 4;

/// `db::Table::get` for `db::Table<int>::get(int) const`, and for `<db::Table<i32> as db::Store>::get`.
pub fn plain_path(name: &str) -> Cow<'_, str> {
    if !name.contains(['<', '(', '[', '{']) {
        return name.into();
    }
    match path_within(name, MAX_NESTING) {
        path if path.is_empty() => name.into(),
        path => path.into(),
    }
}

fn path_within(name: &str, nesting: usize) -> String {
    let mut parts = Vec::new();
    let mut rest = name;
    while !rest.is_empty() {
        let (part, after) = split_outside_brackets(rest, "::");
        rest = after.unwrap_or_default();
        let qualified = part.strip_prefix('<').and_then(|inner| inner.strip_suffix('>'));
        match qualified {
            Some(inner) if nesting > 0 && (parts.is_empty() || inner.starts_with("impl ")) => {
                parts = vec![owner(inner, nesting - 1)];
            }
            // Rust's generic arguments.
            Some(_) => {}
            None => parts.push(plain_part(part)),
        }
    }
    parts.retain(|part| !part.is_empty());
    parts.join("::")
}

/// What a method of `Type as Trait` or of `impl Trait for Type` is listed under: the type, unless only the
/// trait is outside the standard library.
fn owner(qualified: &str, nesting: usize) -> String {
    let (own_type, own_trait) = match qualified.strip_prefix("impl ") {
        Some(header) => match split_outside_brackets(header, " for ") {
            (own_trait, Some(own_type)) => (own_type, Some(own_trait)),
            inherent => inherent,
        },
        None => split_outside_brackets(qualified, " as "),
    };
    let pointee = ["&", "*const ", "*mut ", "mut ", "dyn "]
        .iter()
        .fold(own_type, |rest, prefix| rest.trim_start_matches(prefix));
    let own_type = path_within(pointee, nesting);
    let crate_of = |path: &str| {
        path.split_once("::").map(|(first, _)| ["std", "core", "alloc"].contains(&first))
    };
    let own_trait = own_trait.map(|path| path_within(path, nesting));
    match (crate_of(&own_type), own_trait) {
        (None, Some(own_trait)) => own_trait,
        (None, None) if own_type.is_empty() => "core".into(),
        (None, None) => format!("core::{own_type}"),
        (Some(true), Some(own_trait)) if crate_of(&own_trait) == Some(false) => own_trait,
        _ => own_type,
    }
}

/// One part of a path without its arguments, parameters and tags.
fn plain_part(part: &str) -> String {
    if part.starts_with("{{closure}}") || part.starts_with("{closure#") {
        return "{closure}".into();
    }
    if part.starts_with("{lambda") {
        return "{lambda}".into();
    }
    let head = operator_len(part);
    let end = part[head..].find(['<', '(', '[']).map_or(part.len(), |at| head + at);
    part[..end].trim_end().into()
}

/// The length of `operator<<` and its like, if `text` starts with one. Its brackets open nothing.
fn operator_len(text: &str) -> usize {
    let Some(rest) = text.strip_prefix(OPERATOR) else { return 0 };
    let signs =
        ["()", "[]", " new[]", " delete[]", "<=>", "<<=", ">>=", "->*", "->", "<<", ">>", "<", ">"];
    let sign = signs.iter().find(|sign| rest.starts_with(*sign));
    OPERATOR.len() + sign.map_or(0, |sign| sign.len())
}

/// The text before the first `separator` that is in no bracket, and the text after it.
fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> (&'a str, Option<&'a str>) {
    // Inside other brackets, an angle may be a comparison.
    let (mut angles, mut others) = (0_usize, 0_usize);
    let mut passed = 0;
    for (at, character) in text.char_indices() {
        if at < passed {
            continue;
        }
        let rest = &text[at..];
        if angles + others == 0
            && let Some(after) = rest.strip_prefix(separator)
        {
            return (&text[..at], Some(after));
        }
        match character {
            'o' if !text[..at].ends_with(|last: char| last.is_alphanumeric() || last == '_') => {
                passed = at + operator_len(rest);
            }
            '-' if rest.starts_with("->") => passed = at + 2,
            '(' | '[' | '{' => others += 1,
            ')' | ']' | '}' => others = others.saturating_sub(1),
            '<' if others == 0 => angles += 1,
            '>' if others == 0 => angles = angles.saturating_sub(1),
            _ => {}
        }
    }
    (text, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_stays() {
        for (name, path) in [
            ("parse.part.0", "parse.part.0"),
            ("db::Table<a::B<int>, (1)>(2)>::get[abi:cxx11](std::string) const", "db::Table::get"),
            (
                "db::(anonymous namespace)::run()::{lambda(a::B)#2}::operator()(int)",
                "db::run::{lambda}::operator()",
            ),
            ("std::operator<< <char>(std::ostream&)", "std::operator<<"),
            ("S<int>::operator<(S<int>) const", "S::operator<"),
            ("S::operator->()", "S::operator->"),
            ("<app::Db<fn(u8) -> u8>>::set::<&str>::{closure#0}", "app::Db::set::{closure}"),
            (
                "app::net::<impl core::fmt::Debug for app::Db>::fmt::{{closure}}",
                "app::Db::fmt::{closure}",
            ),
            ("<&mut app::Db as core::fmt::Debug>::fmt", "app::Db::fmt"),
            ("<alloc::vec::Vec<u8> as app::Store>::set", "app::Store::set"),
            ("<u32 as app::Store>::set", "app::Store::set"),
            ("<[u8]>::len", "core::len"),
            ("<usize>::min", "core::usize::min"),
            ("(odd)", "(odd)"),
        ] {
            assert_eq!(plain_path(name), path);
        }
    }
}
