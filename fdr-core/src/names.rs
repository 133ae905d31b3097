//! Function names as people read them, and the globs that select them.

use wildmatch::WildMatch;

/// A glob on function names: `*` stands for any text and `?` for one character.
#[derive(Clone, Debug)]
pub struct Glob(WildMatch);

impl Glob {
    /// Every text is a valid glob.
    pub fn new(pattern: &str) -> Self {
        Glob(WildMatch::new(pattern))
    }

    /// Whether the glob matches the whole of a demangled name, or that name without its C++
    /// parameters, or also without its trailing template arguments, so that `db::get` selects
    /// `db::get<int>(int) const`. `[abi:...]` tags may be left out of each.
    pub fn matches(&self, name: &str) -> bool {
        self.matches_any_form(name)
            || without_abi_tags(name).is_some_and(|name| self.matches_any_form(&name))
    }

    /// Whether the glob matches the whole of a path, or of its last part.
    pub fn matches_file(&self, path: &std::path::Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        [path.as_os_str(), name].iter().any(|text| self.0.matches(&text.to_string_lossy()))
    }

    fn matches_any_form(&self, name: &str) -> bool {
        let short = without_parameters(name);
        let bare = without_template_arguments(short.unwrap_or(name));
        [Some(name), short, bare].into_iter().flatten().any(|form| self.0.matches(form))
    }
}

impl std::fmt::Display for Glob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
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

/// Whether a symbol is mangled by one of Rust's schemes.
pub fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R") || symbol.starts_with("_ZN") && has_rust_hash(symbol)
}

/// Rust's older scheme borrows C++'s, so only its hash tells them apart.
fn has_rust_hash(symbol: &str) -> bool {
    let Some((_, rest)) = symbol.rsplit_once("17h") else { return false };
    let Some(hash) = rest.get(..17) else { return false };
    hash.bytes().all(|digit| digit.is_ascii_hexdigit()) && hash.ends_with('E')
}

/// The readable form of a Rust or C++ symbol, without Rust's hash or a C++ return type.
///
/// Any other symbol comes back as it is. A compiler's whole copy of a function, such as
/// `parse.constprop.0`, gets the function's name; a piece of one, such as `parse.part.0`, does not.
#[cfg(feature = "demangle")]
pub fn demangle(mut symbol: &str) -> std::borrow::Cow<'_, str> {
    while let Some(original) = copied_function(symbol) {
        symbol = original;
    }
    if is_rust(symbol)
        && let Ok(name) = rustc_demangle::try_demangle(symbol)
    {
        return format!("{name:#}").into();
    }
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    if symbol.starts_with("_Z")
        && let Ok(parsed) = cpp_demangle::Symbol::new(symbol)
        && let Ok(name) = parsed.demangle_with_options(&options)
    {
        return name.into();
    }
    symbol.into()
}

/// `parse` for `parse.constprop.0`.
#[cfg(feature = "demangle")]
fn copied_function(symbol: &str) -> Option<&str> {
    const COPIES: [&str; 6] = ["isra", "constprop", "lto_priv", "llvm", "specialized", "__uniq"];
    let (rest, number) = symbol.rsplit_once('.')?;
    let (name, suffix) = rest.rsplit_once('.')?;
    let is_copy = number.bytes().all(|byte| byte.is_ascii_digit()) && COPIES.contains(&suffix);
    is_copy.then_some(name)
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

    #[cfg(feature = "demangle")]
    #[test]
    fn symbols_demangle_by_their_own_scheme() {
        assert_eq!(demangle("_ZN2db3getEi"), "db::get(int)");
        assert_eq!(demangle("_ZN3app6Server3run17h0123456789abcdefE"), "app::Server::run");
        assert_eq!(demangle("i"), "i");
        assert_eq!(demangle("parse.constprop.0.isra.12"), "parse");
        assert_eq!(demangle("parse.part.0.isra.0"), "parse.part.0");
    }
}
