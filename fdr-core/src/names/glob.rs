//! The globs that select functions.

use std::path::Path;

use wildmatch::WildMatch;

use super::origin::Candidate;
use super::path::plain_path;

/// A glob on function names: `*` stands for any text and `?` for one character.
///
/// Where it selects functions, one that starts with `file:` goes by their source files, and one that starts
/// with `object:` by their executables and libraries.
#[derive(Clone, Debug)]
pub struct Glob {
    whole: WildMatch,
    subject: Subject,
}

#[derive(Clone, Debug)]
enum Subject {
    Name,
    File(WildMatch),
    Object(WildMatch),
}

impl Glob {
    /// Every text is a valid glob.
    pub fn new(pattern: &str) -> Self {
        let on_paths = |rest: &str| WildMatch::new(rest.trim_start_matches("./"));
        let subject = match pattern.split_once(':') {
            Some((_, rest)) if rest.starts_with(':') => Subject::Name,
            Some(("file", rest)) => Subject::File(on_paths(rest)),
            Some(("object", rest)) => Subject::Object(on_paths(rest)),
            _ => Subject::Name,
        };
        Glob { whole: WildMatch::new(pattern), subject }
    }

    /// Whether it goes by names.
    #[doc(hidden)]
    pub fn is_on_names(&self) -> bool {
        matches!(self.subject, Subject::Name)
    }

    /// Whether it goes by source files.
    #[doc(hidden)]
    pub fn is_on_files(&self) -> bool {
        matches!(self.subject, Subject::File(_))
    }

    /// Whether it selects a function.
    #[doc(hidden)]
    pub fn selects(&self, function: &Candidate<'_>) -> bool {
        match &self.subject {
            Subject::Name => self.matches(function.name),
            Subject::File(glob) => {
                function.file.is_some_and(|file| matches_an_end(glob, file, "/"))
            }
            Subject::Object(glob) => matches_an_end(glob, &function.object.to_string_lossy(), "/"),
        }
    }

    /// Whether it matches a path, or its end from some directory on.
    #[doc(hidden)]
    pub fn matches_path_end(&self, path: &str) -> bool {
        matches_an_end(&self.whole, path, "/")
    }

    /// Whether it matches a name without some of its first namespaces.
    #[doc(hidden)]
    pub fn matches_end(&self, name: &str) -> bool {
        [name, &plain_path(name)].iter().any(|form| matches_an_end(&self.whole, form, "::"))
    }

    /// Whether the glob matches the whole of a demangled name, or that name without its C++
    /// parameters, or also without its trailing template arguments, so that `db::get` selects
    /// `db::get<int>(int) const`. `[abi:...]` tags may be left out of each. It may also match the name's
    /// plain path, which is `app::Db::set` for `<app::Db<u8> as app::Store>::set`.
    pub fn matches(&self, name: &str) -> bool {
        self.matches_any_form(name)
            || without_abi_tags(name).is_some_and(|name| self.matches_any_form(&name))
            || self.whole.matches(&plain_path(name))
    }

    /// Whether the glob matches the whole of a path, or of its last part.
    pub fn matches_file(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        [path.as_os_str(), name].iter().any(|text| self.whole.matches(&text.to_string_lossy()))
    }

    fn matches_any_form(&self, name: &str) -> bool {
        let short = without_parameters(name);
        let bare = without_template_arguments(short.unwrap_or(name));
        [Some(name), short, bare].into_iter().flatten().any(|form| self.whole.matches(form))
    }
}

/// Whether `glob` matches all of `text`, or all that follows one of its separators.
fn matches_an_end(glob: &WildMatch, text: &str, separator: &str) -> bool {
    let mut ends = text.match_indices(separator).map(|(at, _)| &text[at + separator.len()..]);
    glob.matches(text) || ends.any(|end| glob.matches(end))
}

impl std::fmt::Display for Glob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.whole.fmt(f)
    }
}

fn without_parameters(name: &str) -> Option<&str> {
    let close = name.rfind(')')?;
    if name[close..].contains([':', '>']) {
        return None;
    }
    let mut depth = 0;
    for (at, bracket) in name[..=close].rmatch_indices(['(', ')']) {
        depth += if bracket == ")" { 1 } else { -1 };
        if depth == 0 {
            return Some(&name[..at]);
        }
    }
    None
}

/// `get` for C++'s `get<int>` and Rust's `get::<i32>`.
fn without_template_arguments(name: &str) -> Option<&str> {
    let inner = name.strip_suffix('>')?;
    if inner.ends_with(['-', '=']) {
        return None;
    }
    let mut depth = 1;
    for (at, bracket) in inner.rmatch_indices(['<', '>']) {
        if bracket == "<" {
            depth -= 1;
        } else if !inner[..at].ends_with('-') {
            depth += 1;
        }
        if depth == 0 {
            return Some(name[..at].trim_end_matches([':', ' ']));
        }
    }
    None
}

fn without_abi_tags(name: &str) -> Option<String> {
    let (first, tagged) = name.split_once("[abi:")?;
    let mut plain = first.to_owned();
    for piece in tagged.split("[abi:") {
        let (_, rest) = piece.split_once(']')?;
        plain.push_str(rest);
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_with_or_without_parameters() {
        assert!(Glob::new("db::get").matches("db::get(void (*)(int)) const"));
        assert!(Glob::new("db::get(int)").matches("db::get(int)"));
        assert!(Glob::new("*::operator[]").matches("v::operator[](unsigned long)"));
        assert!(!Glob::new("db::get").matches("db::get(int)::{lambda()#1}::run"));
        assert!(!Glob::new("get").matches("db::get(int)"));
    }

    #[test]
    fn globs_match_without_abi_tags_and_template_arguments() {
        for (glob, name) in [
            ("db::S::name", "db::S::name[abi:cxx11]() const"),
            ("db::S::name() const", "db::S[abi:v2]::name[abi:cxx11][abi:x]() const"),
            ("db::get", "db::get<int>(int)"),
            ("db::get<int>", "db::get[abi:cxx11]<int>(int)"),
            ("db::get", "db::get[abi:cxx11]<std::pair<int, void (*)()> >(int)"),
            ("operator<<", "operator<< <int>(int)"),
            ("app::get", "app::get::<fn(u8) -> Vec<u8>>"),
        ] {
            assert!(Glob::new(glob).matches(name), "{name}");
        }
        for (glob, name) in [
            ("db::get", "db::get<int>::run()"),
            ("db::get<long>", "db::get<int>(int)"),
            ("S::operator", "S::operator<=>(S)"),
            ("S", "S<int>::operator>(S)"),
        ] {
            assert!(!Glob::new(glob).matches(name), "{name}");
        }
    }

    #[test]
    fn one_glob_selects_a_method_however_it_is_spelt() {
        for name in [
            "app::Db::set",
            "<app::Db>::set",
            "<app::Db<u8> as app::Store>::set::<&str>",
            "app::net::<impl app::Db>::set",
        ] {
            assert!(Glob::new("app::*").matches(name), "{name}");
            assert!(Glob::new("app::Db::set").matches(name), "{name}");
            assert!(!Glob::new("Db::set").matches(name), "{name}");
            assert!(Glob::new("Db::set").matches_end(name), "{name}");
            assert!(!Glob::new("b::set").matches_end(name), "{name}");
        }
    }

    #[test]
    fn a_prefix_chooses_by_file_or_by_object() {
        let function = Candidate {
            name: "file::open",
            file: Some("/src/app/db/table.c"),
            object: "/opt/libapp.so".as_ref(),
        };
        for glob in ["file:table.c", "file:db/*", "file:./db/table.c", "object:libapp*", "file::*"]
        {
            assert!(Glob::new(glob).selects(&function), "{glob}");
        }
        for glob in ["file:able.c", "file:app", "object:table.c", "table.c"] {
            assert!(!Glob::new(glob).selects(&function), "{glob}");
        }
    }
}
