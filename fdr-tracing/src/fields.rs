//! Takes the values of fields: a span's as arguments, and an event's as text.

use std::error::Error;
use std::fmt::{self, Debug, Write};

use fdr_writer::__spans::{Tag, Text, Values};
use tracing_core::field::{Field, Visit};

/// The most bytes of an event.
const EVENT_BYTES: usize = 512;

pub struct Arguments<'a, 'b>(pub &'a mut Values<'b>);

impl Visit for Arguments<'_, '_> {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.set(field.index(), Tag::UNSIGNED, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.set(field.index(), Tag::SIGNED, value.cast_unsigned());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.set(field.index(), Tag::BOOL, value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.set(field.index(), Tag::F64, value.to_bits());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.set_text(field.index(), &Text::of(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.set_text(field.index(), &Text::formatted(format_args!("{value:?}")));
    }
}

/// As in `INFO app::db: opened path="a.db"`.
pub struct Message(Text<EVENT_BYTES>);

impl Message {
    pub fn new(start: fmt::Arguments<'_>) -> Message {
        Message(Text::formatted(start))
    }

    pub fn finish(&mut self) -> &[u8] {
        self.0.with_ellipsis()
    }
}

impl Visit for Message {
    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        // The text remembers that it was cut.
        let _ = match field.name() {
            "message" => write!(self.0, " {value:?}"),
            // What the bridge from the crate `log` adds, but for the true target.
            "log.module_path" | "log.file" | "log.line" => Ok(()),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}
