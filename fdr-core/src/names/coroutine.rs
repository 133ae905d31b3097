//! Names for Rust's async functions and blocks, whose symbols are those of closures.

use crate::table::Function;

/// The name of the function that a closure lies in, and what tells it from its siblings there.
pub fn around_closure(name: &str) -> Option<(&str, &str)> {
    let (around, last) = name.rsplit_once("::")?;
    let number = match last {
        "{{closure}}" => "",
        _ => last.strip_prefix("{closure")?.strip_suffix('}')?,
    };
    Some((around, number))
}

/// What a function with this demangled name and these flags is called.
pub fn name_coroutine(name: String, flags: u32) -> String {
    match around_closure(&name) {
        Some((around, _)) if flags & Function::ASYNC_BODY != 0 => around.into(),
        Some((around, number)) if flags & Function::ASYNC != 0 => {
            format!("{around}::{{async{number}}}")
        }
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_coroutines_lose_the_name_of_a_closure() {
        let body = Function::ASYNC | Function::ASYNC_BODY;
        for (name, flags, expected) in [
            ("app::get::<u8>::{closure#0}", body, "app::get::<u8>"),
            ("app::get::{{closure}}", body, "app::get"),
            ("app::main::{closure#2}", Function::ASYNC, "app::main::{async#2}"),
            ("app::main::{closure#2}", 0, "app::main::{closure#2}"),
            ("app::get", Function::ASYNC, "app::get"),
        ] {
            assert_eq!(name_coroutine(name.into(), flags), expected);
        }
    }
}
