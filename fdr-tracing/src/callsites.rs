//! Finds fdr's site for a callsite's metadata. Only the first look for each allocates or waits.

use std::sync::OnceLock;

use fdr_writer::__spans::{Description, MAX_VALUES, Site};
use tracing_core::Metadata;

const BUCKETS: usize = 1024;

/// One of a list that only grows.
struct Known {
    metadata: &'static Metadata<'static>,
    site: Site,
    next: Link,
}

type Link = OnceLock<&'static Known>;

static KNOWN: [Link; BUCKETS] = [const { OnceLock::new() }; BUCKETS];

#[inline]
pub fn site(metadata: &'static Metadata<'static>) -> Site {
    let mut link =
        &KNOWN[std::ptr::from_ref(metadata).addr() / size_of::<Metadata<'_>>() % BUCKETS];
    loop {
        let known = link.get_or_init(|| add(metadata));
        if std::ptr::eq(known.metadata, metadata) {
            return known.site;
        }
        link = &known.next;
    }
}

#[cold]
fn add(metadata: &'static Metadata<'static>) -> &'static Known {
    let is_span = metadata.is_span();
    let name =
        format!("{}::{}", metadata.target(), if is_span { metadata.name() } else { "{event}" });
    let site = Site::add(Description {
        name: name.leak(),
        file: metadata.file().unwrap_or_default(),
        line: metadata.line().unwrap_or_default(),
        fields: if is_span { field_names(metadata).leak() } else { "" },
        is_span,
    });
    Box::leak(Box::new(Known { metadata, site, next: OnceLock::new() }))
}

/// A last `...` stands for those that a record has no room for.
fn field_names(metadata: &Metadata<'_>) -> String {
    let fields = metadata.fields();
    let mut names: Vec<_> =
        fields.iter().take(MAX_VALUES).map(|field| field.name().replace(',', ";")).collect();
    if fields.len() > MAX_VALUES {
        names.push("...".into());
    }
    names.join(",")
}
