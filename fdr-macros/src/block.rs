//! `impl` blocks, traits and inline modules.
//!
//! A block expands nothing itself. It gives each item inside the `inherited` attribute, after the
//! item's own. An `instrument` among those therefore runs first, under whatever name it was
//! imported, and takes `inherited` off. So do `cfg` and macros such as `async_trait`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, Meta};

use crate::attr::Options;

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

pub fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

/// The token as a group with this delimiter, also if a `macro_rules` fragment has wrapped it.
pub fn as_group(token: &TokenTree, delimiter: Delimiter) -> Option<Group> {
    let TokenTree::Group(group) = token else { return None };
    if group.delimiter() != Delimiter::None {
        return (group.delimiter() == delimiter).then(|| group.clone());
    }
    let [inner] = &Vec::from_iter(group.stream())[..] else { return None };
    as_group(inner, delimiter)
}

/// A group in the place of `old`. The span of a block's braces also decides its edition.
pub fn regroup(old: &Group, stream: TokenStream) -> Group {
    let mut group = Group::new(old.delimiter(), stream);
    group.set_span(old.span());
    group
}

/// Splits off a block's inner attributes. The rest is taken apart only if there are some, since
/// that makes the compiler forget the grouping of a `macro_rules` expression.
pub fn split_inner_attributes(block: &Group) -> (TokenStream, TokenStream) {
    let tokens = Vec::from_iter(block.stream());
    let is_inner = |three: &&[TokenTree]| is_punct(&three[0], '#') && is_punct(&three[1], '!');
    match tokens.split_at(3 * tokens.chunks_exact(3).take_while(is_inner).count()) {
        ([], _) => (TokenStream::new(), block.stream()),
        (inner, rest) => (quote!(#(#inner)*), quote!(#(#rest)*)),
    }
}

impl Item {
    pub fn new(tokens: impl IntoIterator<Item = TokenTree>) -> Item {
        let (mut attributes, mut rest) = (Vec::new(), Vec::from_iter(tokens));
        loop {
            match &rest[..] {
                [pound, _, ..] if is_punct(pound, '#') => attributes.extend(rest.drain(..2)),
                [TokenTree::Group(fragment), ..] if fragment.delimiter() == Delimiter::None => {
                    let inside = fragment.stream();
                    rest.splice(..1, inside);
                }
                _ => return Item { attributes, rest },
            }
        }
    }

    /// What the keywords at its front make it.
    pub fn kind(&self) -> Option<Kind> {
        let qualifiers = ["pub", "default", "const", "async", "unsafe", "safe", "extern", "auto"];
        let mut words = self.rest.iter().filter(|token| matches!(token, TokenTree::Ident(_)));
        match &*words.find(|token| !qualifiers.iter().any(|word| is_word(token, word)))?.to_string()
        {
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

    /// Whether it has the attribute `name` or `unsafe(name)`.
    pub fn has_attribute(&self, name: &str) -> bool {
        let parsed = syn::parse::Parser::parse2(Attribute::parse_outer, self.attributes());
        parsed.unwrap_or_default().iter().any(|attribute| match &attribute.meta {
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
    let (mut marked, items) = split_inner_attributes(body);
    // This also cuts after the braces in `const A: B = B {};`, but no piece after such a cut starts
    // like an item.
    let ends_item = |token: &TokenTree| is_punct(token, ';') || ends_with_body(token);
    for tokens in Vec::from_iter(items).split_inclusive(ends_item) {
        let mut item = Item::new(tokens.iter().cloned());
        if item.kind().is_some() && item.head_and_body().is_some() {
            item.attributes.extend(inherited.clone());
            item.to_tokens(&mut marked);
        } else {
            marked.extend(tokens.iter().cloned());
        }
    }
    regroup(body, marked)
}

/// Whether the token is a body, or a `macro_rules` fragment that ends as an item does.
fn ends_with_body(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else { return false };
    match group.delimiter() {
        Delimiter::None => (group.stream().into_iter().last())
            .is_some_and(|last| is_punct(&last, ';') || ends_with_body(&last)),
        delimiter => delimiter == Delimiter::Brace,
    }
}
