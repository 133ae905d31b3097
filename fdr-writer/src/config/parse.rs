//! Parses the text of options.

use super::table::{Declaration, OPTIONS, Takes};
use super::values::Config;
use crate::error::{Error, ErrorKind};

/// The longest text of options.
const MAX_TEXT: usize = 256 << 10;

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Options, message)
}

/// The option that is spelt `name`, `--name` or `-n`, with underscores for hyphens or not.
fn find(key: &str) -> Result<&'static Declaration, Error> {
    let name = key.trim_start_matches("--").replace('_', "-");
    let is_short = |option: &Declaration| option.short.is_some_and(|own| key == format!("-{own}"));
    OPTIONS.iter().find(|option| option.name == name || is_short(option)).ok_or_else(|| {
        let known: Vec<_> = OPTIONS.iter().map(|option| option.name).collect();
        invalid(format!("unknown option {key:?}; the options are {}", known.join(", ")))
    })
}

fn set(config: &mut Config, option: &Declaration, value: &str) -> Result<(), Error> {
    let name = option.name;
    if value.is_empty() {
        return Err(invalid(format!("option {name}: a value is missing; write {name}=VALUE")));
    }
    (option.set)(config, value).map_err(|why| invalid(format!("option {name}: {why}")))
}

/// Parses words such as `mode=stream --size 16M paused`, quoted as in a shell.
pub fn parse(text: &str) -> Result<Config, Error> {
    let len = text.len();
    if len > MAX_TEXT {
        return Err(invalid(format!("the options take {len} bytes; the limit is {MAX_TEXT}")));
    }
    let mut config = Config { text: text.to_owned(), ..Config::default() };
    for option in OPTIONS {
        if let Some(default) = option.default {
            set(&mut config, option, default)?;
        }
    }
    let plain = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let Some(words) = shlex::split(plain.trim_end_matches('\r')) else {
        return Err(invalid(format!("a quote is not closed in {text:?}")));
    };
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let (key, value) = match word.split_once('=') {
            Some((key, value)) => (key, Some(value)),
            None => (word, None),
        };
        let option = find(key)?;
        let value = match value {
            Some(value) => value,
            None if matches!(option.takes, Takes::Nothing | Takes::ManyOrNothing(_)) => "true",
            None if key.starts_with('-') => words.next().unwrap_or_default(),
            None => "",
        };
        set(&mut config, option, value)?;
    }
    Ok(config)
}

/// The same for the options of a whole recording, which must make sense together.
pub fn parse_checked(text: &str) -> Result<Config, Error> {
    let config = parse(text)?;
    match config.conflict() {
        Some(why) => Err(invalid(why)),
        None => Ok(config),
    }
}

#[cfg(test)]
mod tests {
    use fdr_core::Nanos;
    use fdr_core::header::Mode;

    use super::*;

    #[test]
    fn both_spellings_give_the_same_options() {
        for text in [
            "mode=stream size=1M slow='a b>2ms' min_duration=5us paused output=x",
            "\u{feff}--mode stream --size=1m\r\n--slow 'a b > 2 ms' --min-duration 5us --paused -o x\r",
        ] {
            let config = parse(text).unwrap();
            assert_eq!((config.mode, config.size, config.paused), (Mode::Stream, 1 << 20, true));
            assert_eq!(
                (config.slow[0].0.to_string(), config.slow[0].1),
                ("a b".into(), Nanos(2_000_000))
            );
            assert_eq!((config.min_duration, config.output), (Nanos(5000), Some("x".into())));
        }
    }

    #[test]
    fn errors_name_the_option_and_the_cure() {
        for (text, expected) in [
            ("mdoe=ring", "unknown option \"mdoe\"; the options are output, mode"),
            ("mode", "write mode=VALUE"),
            ("size=1", "option size: 1 is not from 16K to 64G"),
            ("budget=0.02", "such as 2%"),
            ("slow=handle", "GLOB>DURATION"),
            ("slow=f>1ms", "add the option snapshots"),
            ("mode=count budget=2%", "reads no clock"),
            ("tick=100us", "set the option clock to coarse"),
            ("clock=coarse tick=1us", "is not from 50us to 100ms"),
            ("clock=coarse min-duration=5us", "cannot tell which calls are short"),
            ("only='a", "quote is not closed"),
        ] {
            let error = parse_checked(text).unwrap_err();
            assert!(error.to_string().contains(expected), "{text}: {error}");
        }
    }
}
