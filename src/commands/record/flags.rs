//! The flags of `fdr record`: one for each option. They are passed on as text, and `fdr-writer` checks
//! their values.

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command};
use fdr_writer::Options;
use fdr_writer::interface::live_log::options::{Declaration, OPTIONS, Takes};

/// Each option that was given, with its value if it takes one.
pub struct Flags(Vec<(&'static str, Option<String>)>);

fn flag(option: &Declaration) -> Arg {
    let mut help = option.help.to_owned();
    if let Takes::Many(_) | Takes::ManyOrNothing(_) = option.takes {
        help += "; may be repeated";
    }
    if let Some(default) = option.default {
        help += &format!(" [default: {default}]");
    }
    let flag = Arg::new(option.name).long(option.name).short(option.short);
    let flag = flag.help(help).help_heading(option.heading);
    match option.takes {
        Takes::Nothing => flag.action(ArgAction::SetTrue),
        Takes::One(value) => flag.value_name(value),
        Takes::OneOf(words) => {
            flag.value_name(option.name.to_uppercase()).value_parser(words.to_vec())
        }
        Takes::Many(value) => flag.value_name(value).action(ArgAction::Append),
        Takes::ManyOrNothing(value) => {
            let flag = flag.value_name(value).action(ArgAction::Append);
            flag.num_args(0..=1).require_equals(true).default_missing_value("true")
        }
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args_override_self(true).args(OPTIONS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Flags, clap::Error> {
        let mut given = Vec::new();
        for option in OPTIONS {
            if option.takes != Takes::Nothing {
                let values = matches.get_many::<String>(option.name).into_iter().flatten();
                given.extend(values.map(|value| (option.name, Some(value.clone()))));
            } else if matches.get_flag(option.name) {
                given.push((option.name, None));
            }
        }
        Ok(Flags(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Flags::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl Flags {
    /// The defaults, then `FDR_OPTIONS`, then the flags, as one text in which later options win.
    pub fn with_environment(&self) -> Result<String> {
        let inherited = match std::env::var("FDR_OPTIONS") {
            Err(std::env::VarError::NotPresent) => Options::new(),
            text => text.context("FDR_OPTIONS")?.parse().context("FDR_OPTIONS")?,
        };
        let mut text = format!("output=run.fdr {inherited}\n");
        for (name, value) in &self.0 {
            text += &format!(" {name}");
            if let Some(value) = value {
                text += &format!("={}", shlex::try_quote(value)?);
            }
        }
        Ok(text)
    }
}
