//! Makes symbols readable.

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
    if symbol.starts_with("_Z")
        && let Some(name) = name_alone(symbol)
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

/// `app::get<...>(...)` for a C++ symbol that cannot be read beyond its name.
#[cfg(feature = "demangle")]
fn name_alone(symbol: &str) -> Option<String> {
    /// Bounds the time for a symbol of any length.
    const MOST_ATTEMPTS: usize = 32;
    let plain = |head: String| {
        let name = cpp_demangle::Symbol::new(&head).ok()?.demangle().ok()?;
        Some(format!("{name}<...>(...)"))
    };
    // Template arguments start with an I, and a nested name ends with an E.
    let closing = if symbol.starts_with("_ZN") { "E" } else { "" };
    let cuts = symbol.match_indices('I').take(MOST_ATTEMPTS);
    cuts.filter_map(|(at, _)| plain(format!("{}{closing}", &symbol[..at]))).last()
}

#[cfg(all(test, feature = "demangle"))]
mod tests {
    use super::*;

    #[test]
    fn symbols_demangle_by_their_own_scheme() {
        assert_eq!(demangle("_ZN2db3getEi"), "db::get(int)");
        assert_eq!(demangle("_ZN3app6Server3run17h0123456789abcdefE"), "app::Server::run");
        assert_eq!(demangle("i"), "i");
        assert_eq!(demangle("parse.constprop.0.isra.12"), "parse");
        assert_eq!(demangle("parse.part.0.isra.0"), "parse.part.0");
    }

    #[test]
    fn what_cannot_be_read_keeps_its_namespaces() {
        assert_eq!(demangle("_ZN3app5Index3getI??EET_"), "app::Index::get<...>(...)");
        assert_eq!(demangle("_ZN3app3BoxIiE3getI??EET_"), "app::Box<int>::get<...>(...)");
        assert_eq!(demangle("_Z3getI??ET_"), "get<...>(...)");
        assert_eq!(demangle("_Z??"), "_Z??");
    }
}
