//! `impl` blocks, traits and inline modules.
//!
//! A block expands nothing itself. It gives each item inside the `inherited` attribute, after the
//! item's own. An `instrument` among those therefore runs first, under whatever name it was
//! imported, and takes `inherited` off. So do `cfg` and macros such as `async_trait`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, Meta};

use crate::attr::Options;
use crate::tokens::{as_group, is_punct, is_word, regroup, split_inner_attributes, take_apart};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Function,
    Block,
}

/// The top-level tokens of one item.
pub struct Item {
    /// Two tokens for each outer attribute.
    attributes: Vec<TokenTree>,
    rest: Vec<TokenTree>,
}

impl Item {
    pub fn new(tokens: impl IntoIterator<Item = TokenTree>) -> Item {
        let mut attributes = Vec::new();
        let mut rest = Vec::from_iter(tokens);
        loop {
            match &rest[..] {
                [pound, _, ..] if is_punct(pound, '#') => attributes.extend(rest.drain(..2)),
                [TokenTree::Group(fragment), ..] if fragment.delimiter() == Delimiter::None => {
                    let inside = take_apart(fragment.stream());
                    rest.splice(..1, inside);
                }
                _ => return Item { attributes, rest },
            }
        }
    }

    /// What the keywords at its front make it.
    pub fn kind(&self) -> Option<Kind> {
        let qualifiers = ["pub", "default", "const", "async", "unsafe", "safe", "extern", "auto"];
        if !matches!(self.rest.first(), Some(TokenTree::Ident(_))) {
            return None;
        }
        let mut words = self.rest.iter().filter(|token| matches!(token, TokenTree::Ident(_)));
        let keyword = words.find(|token| !qualifiers.iter().any(|word| is_word(token, word)))?;
        match &*keyword.to_string() {
            "fn" => Some(Kind::Function),
            "impl" | "trait" | "mod" => Some(Kind::Block),
            _ => None,
        }
    }

    /// The tokens between the attributes and the body, and the body.
    pub fn head_and_body(&self) -> Option<(&[TokenTree], Group)> {
        let (last, head) = self.rest.split_last()?;
        Some((head, as_group(last, Delimiter::Brace)?))
    }

    pub fn attributes(&self) -> TokenStream {
        self.attributes.iter().cloned().collect()
    }

    fn parsed_attributes(&self) -> Vec<Attribute> {
        syn::parse::Parser::parse2(Attribute::parse_outer, self.attributes()).unwrap_or_default()
    }

    /// Whether all its attributes mean the same on an `async fn` and on a function that returns a future. A macro such as
    /// `tokio::main` may look for the keyword.
    pub fn has_only_inert_attributes(&self) -> bool {
        const INERT: [&str; 13] = [
            "allow",
            "cfg",
            "clippy",
            "cold",
            "deny",
            "deprecated",
            "doc",
            "expect",
            "forbid",
            "inline",
            "must_use",
            "rustfmt",
            "warn",
        ];
        let is_inert = |attribute: &Attribute| {
            attribute
                .path()
                .segments
                .first()
                .is_some_and(|first| INERT.iter().any(|name| first.ident == name))
        };
        self.parsed_attributes().iter().all(is_inert)
    }

    /// Whether it has the attribute `name` or `unsafe(name)`.
    pub fn has_attribute(&self, name: &str) -> bool {
        self.parsed_attributes().iter().any(|attribute| match &attribute.meta {
            Meta::List(list) if list.path.is_ident("unsafe") => list.tokens.to_string() == name,
            meta => meta.path().is_ident(name),
        })
    }

    /// Takes off the attribute that an enclosing block gave it, and gives its options.
    pub fn disinherit(&mut self) -> Option<TokenStream> {
        let (index, options) = self.attributes.iter().enumerate().find_map(|(index, token)| {
            let list: syn::MetaList =
                syn::parse2(as_group(token, Delimiter::Bracket)?.stream()).ok()?;
            let path = list.path.segments.iter().map(|segment| segment.ident.to_string());
            path.eq(["fdr_writer", "__private", "inherited"]).then_some((index, list.tokens))
        })?;
        self.attributes.drain(index - 1..=index);
        Some(options)
    }
}

impl ToTokens for Item {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.attributes.iter().chain(&self.rest).cloned());
    }
}

/// The body of a block, with `options` handed down to its items.
pub fn hand_down(options: &Options, body: &Group) -> Group {
    let slow = options.slow.iter().map(|slow| &slow.text);
    let inherited = quote!(#[::fdr_writer::__private::inherited(#(slow = #slow)*)]);
    let (mut expanded, items) = split_inner_attributes(body);
    // This also cuts after the braces in `const A: B = B {};`, but no piece after such a cut starts
    // like an item.
    let ends_item = |token: &TokenTree| is_punct(token, ';') || ends_with_body(token);
    for tokens in take_apart(items).split_inclusive(ends_item) {
        let mut item = Item::new(tokens.iter().cloned());
        if item.kind().is_some() && item.head_and_body().is_some() {
            item.attributes.extend(inherited.clone());
            item.to_tokens(&mut expanded);
        } else {
            expanded.extend(tokens.iter().cloned());
        }
    }
    regroup(body, expanded)
}

/// Whether the token is a body, or a `macro_rules` fragment that ends as an item does.
fn ends_with_body(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else { return false };
    match group.delimiter() {
        Delimiter::None => {
            let last = group.stream().into_iter().last();
            last.is_some_and(|last| is_punct(&last, ';') || ends_with_body(&last))
        }
        delimiter => delimiter == Delimiter::Brace,
    }
}
