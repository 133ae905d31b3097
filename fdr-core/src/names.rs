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
    /// parameters, so that `db::get` selects `db::get(int) const`.
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name) || without_parameters(name).is_some_and(|short| self.0.matches(short))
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
    // Rust's older scheme borrows C++'s, so only its hash tells them apart.
    let rust = symbol.starts_with("_R") || symbol.contains("17h");
    if let Some(name) = rust.then(|| rustc_demangle::try_demangle(symbol).ok()).flatten() {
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
