//! What rustc is to add to the code.

/// What `fdr cargo` was asked for.
#[derive(Clone, Copy, clap::Args)]
pub struct Additions {
    /// Count lines too, in all crates but those from a registry or git, for `fdr coverage`
    #[arg(long)]
    pub lines: bool,
    /// Leave functions of fewer than N instructions without sleds
    #[arg(long, value_name = "N")]
    pub min_instructions: Option<u32>,
}

impl Additions {
    /// The flags by which another `fdr cargo` gets the same.
    pub fn flags(self) -> Vec<String> {
        let mut flags = Vec::from_iter(
            self.min_instructions.map(|count| format!("--min-instructions={count}")),
        );
        if self.lines {
            flags.push("--lines".into());
        }
        flags
    }

    /// The value for `-Zinstrument-xray`.
    pub fn sleds(self) -> String {
        match self.min_instructions {
            Some(count) => format!("instruction-threshold={},ignore-loops", count.max(1)),
            None => "always".into(),
        }
    }

    /// The name of a target directory that only builds with these additions use.
    pub fn directory(self) -> String {
        let name = if self.lines { "fdr-lines" } else { "fdr" };
        self.min_instructions.map_or(name.into(), |count| format!("{name}-min{count}"))
    }
}
