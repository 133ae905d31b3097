//! Parses the options of the attribute. One that is unknown or given twice is an error.

use proc_macro2::{Span, TokenStream};
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Ident, LitStr, Result, Token};

use crate::values::{Argument, Format};

/// The most values in a record.
const MAX_ARGUMENTS: usize = 8;

#[derive(Default)]
pub struct Options {
    pub name: Option<LitStr>,
    pub args: Vec<Argument>,
    /// How to record the result, and where that is asked for.
    pub ret: Option<(Format, Span)>,
    pub slow: Option<Slow>,
    pub skip: bool,
}

pub struct Slow {
    pub text: LitStr,
    pub nanos: u64,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Options> {
        let mut options = Options::default();
        let mut seen = Vec::new();
        let parser = syn::meta::parser(|meta| {
            let key = meta.path.get_ident().map(Ident::to_string).unwrap_or_default();
            if seen.contains(&key) {
                return Err(meta.error(format_args!("`{key}` is given twice")));
            }
            options.set(&key, &meta)?;
            seen.push(key);
            Ok(())
        });
        parser.parse2(tokens)?;
        if options.skip && seen.len() > 1 {
            return Err(Error::new(Span::call_site(), "`skip` goes with no other option"));
        }
        Ok(options)
    }

    fn set(&mut self, key: &str, meta: &ParseNestedMeta<'_>) -> Result<()> {
        let text = |example| {
            let value = meta.value().and_then(Parse::parse);
            value.map_err(|_| meta.error(format_args!("write `{key} = \"{example}\"`")))
        };
        let is_bare = meta.input.is_empty() || meta.input.peek(Token![,]);
        match key {
            "name" => {
                let name: LitStr = text("...")?;
                if name.value().is_empty() {
                    return Err(Error::new(name.span(), "the name is empty"));
                }
                self.name = Some(name);
            }
            "slow" => {
                let text: LitStr = text("25ms")?;
                let cure = "write a number above zero and ns, us, ms, s, m or h, as in \"25ms\"";
                let nanos = nanos(&text.value()).ok_or_else(|| Error::new(text.span(), cure))?;
                self.slow = Some(Slow { text, nanos });
            }
            "args" => {
                let cure =
                    "write expressions, as in `args(id, self.port, %path, len = bytes.len())`";
                let list = parenthesized(meta)
                    .and_then(|list| Punctuated::<_, Token![,]>::parse_terminated.parse2(list));
                self.args = list.map_err(|_| meta.error(cure))?.into_iter().collect();
                if let Some(extra) = self.args.get(MAX_ARGUMENTS) {
                    let limit = format!("a call records at most {MAX_ARGUMENTS} arguments");
                    return Err(Error::new(extra.span(), limit));
                }
            }
            "ret" if is_bare => self.ret = Some((Format::Plain, meta.path.span())),
            "ret" => {
                let format = match parenthesized(meta).map(|inside| inside.to_string()).as_deref() {
                    Ok("Debug") => Format::Debug,
                    Ok("Display") => Format::Display,
                    _ => return Err(meta.error("write `ret`, `ret(Debug)` or `ret(Display)`")),
                };
                self.ret = Some((format, meta.path.span()));
            }
            "skip" if is_bare => self.skip = true,
            "skip" => {
                return Err(meta.error(
                    "`skip` leaves out the whole item and takes no value; \
                     only the arguments in `args(...)` are recorded",
                ));
            }
            _ => {
                return Err(meta.error(
                    "unknown option: \
                     expected `name = \"...\"`, `args(...)`, `ret`, `slow = \"...\"` or `skip`",
                ));
            }
        }
        Ok(())
    }
}

/// What is in the parentheses after an option. It is taken whole, so that a bad list leaves no tokens for syn to
/// complain of again.
fn parenthesized(meta: &ParseNestedMeta<'_>) -> Result<TokenStream> {
    let list;
    syn::parenthesized!(list in meta.input);
    list.parse()
}

/// Reads a duration as `fdr_core::Nanos` does. Depending on that crate would build it twice.
fn nanos(text: &str) -> Option<u64> {
    let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text.trim().strip_suffix(unit)?.parse().ok()?;
    let scale = match unit.trim_start() {
        "ns" => 1.0,
        "us" | "µs" | "μs" => 1e3,
        "ms" => 1e6,
        "s" => 1e9,
        "m" | "min" => 60e9,
        "h" => 3600e9,
        _ => return None,
    };
    let nanos = number * scale;
    (1.0..u64::MAX as f64).contains(&nanos).then(|| nanos.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::nanos;

    #[test]
    fn limits_parse_in_every_unit() {
        let limits =
            ["7ns", "5µs", "25ms", " 1.5 s", "2min", "1h"].map(|text| nanos(text).unwrap());
        assert_eq!(limits, [7, 5_000, 25_000_000, 1_500_000_000, 120e9 as u64, 3600e9 as u64]);
        assert_eq!(["", "25", "0ms", "-1s", "ms", "1e3s", "99999999999h"].map(nanos), [None; 7]);
    }
}
