//! Looks at tokens, and takes them apart without changing their meaning.
//!
//! A `macro_rules` fragment arrives in a group with no delimiters. The compiler honours that group
//! only in a stream that no proc macro has rebuilt: afterwards `$sum * 2` reads as `1 + 2 * 2`.
//! So a stream is passed on whole where it can be, and is otherwise rebuilt from [`take_apart`].

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::quote;
use syn::Expr;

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

/// Splits off a block's inner attributes.
pub fn split_inner_attributes(block: &Group) -> (TokenStream, TokenStream) {
    let tokens = take_apart(block.stream());
    let is_inner = |three: &&[TokenTree]| is_punct(&three[0], '#') && is_punct(&three[1], '!');
    let attributes = tokens.chunks_exact(3).take_while(is_inner).count();
    match tokens.split_at(3 * attributes) {
        ([], _) => (TokenStream::new(), block.stream()),
        (inner, rest) => (quote!(#(#inner)*), quote!(#(#rest)*)),
    }
}

/// The top-level tokens, with parentheses around the fragments that an operator could split.
pub fn take_apart(stream: TokenStream) -> Vec<TokenTree> {
    let mut tokens = Vec::from_iter(stream);
    for index in 0..tokens.len() {
        // A generic argument may have no parentheses, and between these no expression needs them.
        let is_one_of = |at: usize, characters: [char; 2]| {
            tokens.get(at).is_some_and(|token| characters.iter().any(|&one| is_punct(token, one)))
        };
        if let TokenTree::Group(fragment) = &tokens[index]
            && fragment.delimiter() == Delimiter::None
            && !(is_one_of(index.wrapping_sub(1), ['<', ',']) && is_one_of(index + 1, ['>', ',']))
            && syn::parse2(fragment.stream()).is_ok_and(|parsed| is_loose(&parsed))
        {
            tokens[index] = Group::new(Delimiter::Parenthesis, fragment.stream()).into();
        }
    }
    tokens
}

fn is_loose(expression: &Expr) -> bool {
    match expression {
        Expr::Group(inner) => is_loose(&inner.expr),
        Expr::Assign(_) | Expr::Binary(_) | Expr::Cast(_) | Expr::Closure(_) | Expr::Field(_) => {
            true
        }
        Expr::Range(_) | Expr::RawAddr(_) | Expr::Reference(_) | Expr::Struct(_) => true,
        Expr::Unary(_) => true,
        _ => false,
    }
}

/// The stream, ready for a parser that rebuilds it at every depth.
pub fn for_parsing(stream: TokenStream) -> TokenStream {
    let descend = |token| match token {
        TokenTree::Group(group) => regroup(&group, for_parsing(group.stream())).into(),
        token => token,
    };
    take_apart(stream).into_iter().map(descend).collect()
}

/// The tokens, with those of each group in the place of the group.
pub fn flatten(tokens: TokenStream) -> Vec<TokenTree> {
    let inner = |token| match token {
        TokenTree::Group(group) => flatten(group.stream()),
        token => vec![token],
    };
    tokens.into_iter().flat_map(inner).collect()
}
