//! XRay's options: `key=value` words, parted by spaces, colons or commas. A value may be quoted.
//!
//! As in XRay, the last value of a key counts and unknown keys are ignored. Where XRay would end the
//! program over a bad word, we say so and go on without it.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use fdr_writer::interface::system::{self, setting};

use super::program;

#[derive(Default)]
pub struct Options(Vec<(Vec<u8>, Vec<u8>)>);

/// `XRAY_OPTIONS`, over the program's defaults.
pub fn global() -> &'static Options {
    static OPTIONS: OnceLock<Options> = OnceLock::new();
    if let Some(options) = OPTIONS.get() {
        return options;
    }
    // Outside the lock, since it calls the program.
    let defaults = Options::parse(program::default_options().map_or(&[], CStr::to_bytes));
    OPTIONS.get_or_init(|| defaults.and(Options::from_environment("XRAY_OPTIONS")))
}

fn is_separator(byte: &u8) -> bool {
    b" :,\t\r\n".contains(byte)
}

/// Takes the bytes before the first that `ends` them.
fn take_until<'a>(text: &mut &'a [u8], ends: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().position(ends).unwrap_or(text.len()));
    taken
}

impl Options {
    pub fn parse(mut text: &[u8]) -> Options {
        let mut pairs = Vec::new();
        loop {
            take_until(&mut text, |byte| !is_separator(byte));
            if text.is_empty() {
                return Options(pairs);
            }
            let key = take_until(&mut text, |byte| *byte == b'=' || is_separator(byte));
            let value = match text {
                [b'=', quote @ (b'"' | b'\''), rest @ ..] => {
                    text = rest;
                    let value = take_until(&mut text, |byte| byte == quote);
                    text.split_off_first();
                    value
                }
                [b'=', ..] => &take_until(&mut text, is_separator)[1..],
                _ => {
                    let key = key.escape_ascii();
                    system::warn(format_args!(
                        "the XRay option {key} is ignored; write {key}=VALUE"
                    ));
                    continue;
                }
            };
            pairs.push((key.to_vec(), value.to_vec()));
        }
    }

    pub fn from_environment(name: &str) -> Options {
        Options::parse(setting(name).unwrap_or_default().as_bytes())
    }

    /// A mode's options: its own variable or, if that is empty, the deprecated keys of
    /// `XRAY_OPTIONS` that start with `prefix`. Then what the program passed.
    pub fn of_mode(variable: &str, prefix: &str, passed: &[u8]) -> Options {
        let mut options = Options::from_environment(variable);
        if options.0.is_empty() {
            for (key, value) in &global().0 {
                if let Some(key) = key.strip_prefix(prefix.as_bytes()) {
                    options.0.push((key.to_vec(), value.clone()));
                }
            }
        }
        options.and(Options::parse(passed))
    }

    /// These options, overridden by `later`.
    pub fn and(mut self, later: Options) -> Options {
        self.0.extend(later.0);
        self
    }

    pub fn text(&self, key: &str) -> Option<&[u8]> {
        self.0.iter().rfind(|(known, _)| known == key.as_bytes()).map(|(_, value)| &value[..])
    }

    fn typed<T>(&self, key: &str, wanted: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        let text = self.text(key)?;
        let value = str::from_utf8(text).ok().and_then(parse);
        if value.is_none() {
            let text = text.escape_ascii();
            system::warn(format_args!(
                "the XRay option {key}={text} is ignored; it takes {wanted}"
            ));
        }
        value
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.typed(key, "true or false", |text| match text {
            "true" | "yes" | "1" => Some(true),
            "false" | "no" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.typed(key, "a whole number", |text| text.parse().ok())
    }
}
