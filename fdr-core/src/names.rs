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
        let any_form = |name: &str| {
            let short = without_parameters(name);
            let bare = without_template_arguments(short.unwrap_or(name));
            [Some(name), short, bare].into_iter().flatten().any(|form| self.0.matches(form))
        };
        any_form(name) || without_abi_tags(name).is_some_and(|name| any_form(&name))
    }
}

impl std::fmt::Display for Glob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

fn without_parameters(name: &str) -> Option<&str> {
    let close = name.rfind(')').filter(|&close| !name[close..].contains([':', '>']))?;
    let mut depth = 0;
    let open = name[..=close].rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    })?;
    Some(&name[..open])
}

/// `get` for C++'s `get<int>` and Rust's `get::<i32>`.
fn without_template_arguments(name: &str) -> Option<&str> {
    let inner = name.strip_suffix('>').filter(|inner| !inner.ends_with(['-', '=']))?;
    let mut depth = 1;
    let (open, _) = inner.rmatch_indices(['<', '>']).find(|&(at, bracket)| {
        let is_arrow = bracket == ">" && inner[..at].ends_with('-');
        depth += i32::from(bracket == ">" && !is_arrow) - i32::from(bracket == "<");
        depth == 0
    })?;
    Some(name[..open].trim_end_matches([':', ' ']))
}

fn without_abi_tags(name: &str) -> Option<String> {
    let (first, tagged) = name.split_once("[abi:")?;
    let rest = tagged.split("[abi:").map(|piece| piece.split_once(']').map(|(_, rest)| rest));
    std::iter::once(Some(first)).chain(rest).collect()
}

/// Whether a symbol is mangled by one of Rust's schemes.
pub fn is_rust(symbol: &str) -> bool {
    // The older scheme borrows C++'s, so only its hash tells them apart.
    let is_hash = |(_, rest): (&str, &str)| {
        rest.get(..17).is_some_and(|hash| {
            hash.bytes().all(|digit| digit.is_ascii_hexdigit()) && hash.ends_with('E')
        })
    };
    symbol.starts_with("_R")
        || symbol.starts_with("_ZN") && symbol.rsplit_once("17h").is_some_and(is_hash)
}

/// The readable form of a Rust or C++ symbol, without Rust's hash or a C++ return type.
///
/// Any other symbol comes back as it is. A compiler's whole copy of a function, such as
/// `parse.constprop.0`, gets the function's name; a piece of one, such as `parse.part.0`, does not.
#[cfg(feature = "demangle")]
pub fn demangle(mut symbol: &str) -> std::borrow::Cow<'_, str> {
    const COPIES: [&str; 6] = ["isra", "constprop", "lto_priv", "llvm", "specialized", "__uniq"];
    while let Some((name, _)) = (symbol
        .rsplit_once('.')
        .filter(|(_, number)| number.bytes().all(|byte| byte.is_ascii_digit())))
    .and_then(|(rest, _)| rest.rsplit_once('.'))
    .filter(|(_, suffix)| COPIES.contains(suffix))
    {
        symbol = name;
    }
    if let Some(name) = is_rust(symbol).then(|| rustc_demangle::try_demangle(symbol).ok()).flatten()
    {
        return format!("{name:#}").into();
    }
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_return_type();
        cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
    };
    symbol.starts_with("_Z").then(cpp).flatten().map_or(symbol.into(), Into::into)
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
