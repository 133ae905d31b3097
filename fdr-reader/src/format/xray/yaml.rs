//! The YAML form of an instrumentation map, as `llvm-xray extract` writes it: a list of sleds.

use std::borrow::Cow;

use fdr_core::sled_map::Kind;
use saphyr_parser::{Event, Parser};

use super::map::Map;

pub(super) const NOT_A_MAP: &str = "it is neither an ELF binary nor a YAML list of sleds";

/// Reads a map. An error says what is wrong, and where.
pub(super) fn parse(bytes: &[u8]) -> Result<Map, String> {
    let text = decode(bytes);
    let mut map = Map::new();
    let mut sled = Fields::default();
    let mut depth = 0;
    let mut key: Option<Cow<'_, str>> = None;
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|cause| format!("it is not valid YAML: {cause}"))?;
        let here = |why: String| format!("line {}: {why}", span.start.line());
        match (event, depth) {
            (Event::SequenceStart(..), 0) | (Event::MappingStart(..), 1) => depth += 1,
            (Event::SequenceEnd, 1) => depth = 0,
            (Event::MappingEnd, 2) => {
                std::mem::take(&mut sled).add_to(&mut map).map_err(here)?;
                depth = 1;
            }
            (Event::Scalar(text, ..), 2) => match key.take() {
                Some(key) => sled.set(&key, &text).map_err(here)?,
                None => key = Some(text),
            },
            (Event::StreamStart | Event::StreamEnd, _) => {}
            (Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (_, 0) => return Err(NOT_A_MAP.into()),
            _ => return Err(here("a sled must be a mapping of plain keys and values".into())),
        }
    }
    if map.is_empty() { Err("it lists no sled".into()) } else { Ok(map) }
}

/// The text in the encoding that its byte-order mark names, or else in UTF-8.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes).into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes).into(),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest),
    }
}

/// What one sled has said so far.
#[derive(Default)]
struct Fields {
    id: Option<u32>,
    function: Option<u64>,
    kind: Option<Kind>,
    name: String,
}

impl Fields {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let wrong = || format!("{value:?} is no valid `{key}`");
        let number = || match value.strip_prefix("0x").or(value.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => value.parse().ok(),
        };
        match key {
            "id" => {
                let id = number().and_then(|id| u32::try_from(id).ok()).filter(|&id| id != 0);
                self.id = Some(id.ok_or_else(wrong)?);
            }
            "function" => self.function = Some(number().ok_or_else(wrong)?),
            "function-name" => self.name = value.into(),
            "kind" => {
                self.kind = Some(match value {
                    "function-enter" => Kind::Entry,
                    "function-exit" => Kind::Exit,
                    "tail-exit" => Kind::Tail,
                    "log-args-enter" => Kind::EntryWithArgument,
                    "custom-event" => Kind::CustomEvent,
                    "typed-event" => Kind::TypedEvent,
                    _ => return Err(wrong()),
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn add_to(self, map: &mut Map) -> Result<(), String> {
        let (Some(id), Some(address), Some(kind)) = (self.id, self.function, self.kind) else {
            return Err("a sled needs `id`, `function` and `kind`".into());
        };
        let is_new = !map.contains_key(&id);
        let function = map.entry(id).or_default();
        if !is_new && function.address != address {
            return Err(format!("id {id} stands for two functions"));
        }
        function.address = address;
        function.add_sled(kind);
        // llvm-xray writes `@(ADDRESS)` where it found no symbol.
        if !self.name.is_empty() && !self.name.starts_with("@(") {
            function.name = self.name;
        } else if is_new {
            function.name = format!("#{id}");
        }
        Ok(())
    }
}
