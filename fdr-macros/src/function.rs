//! Takes a function apart, and finds out how its calls run.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::parse::{ParseStream, Parser};
use syn::{
    FnArg, GenericArgument, Ident, Pat, PatIdent, PathArguments, Result, ReturnType, Signature,
    Token, Type, TypeParamBound, Visibility,
};

use crate::tokens::{
    as_group, flatten, for_parsing, is_punct, is_word, split_inner_attributes, take_apart,
};

pub struct Function {
    /// The visibility, and `default`.
    pub front: TokenStream,
    pub signature: Signature,
    pub inner_attributes: TokenStream,
    pub statements: TokenStream,
}

/// How a call runs.
pub enum Shape {
    /// From its entry to its return.
    Plain,
    /// An `async fn`.
    Async,
    /// It returns `impl Future`, and its body is one async block.
    AsyncBlock,
    /// It does some work and returns `impl Future`.
    MakesFuture,
    /// It ends in `Box::pin(async {})`, as `async_trait` writes it.
    Boxes {
        /// All of the body before the parentheses.
        before: TokenStream,
        parentheses: Group,
        /// Whether statements come first.
        works_first: bool,
    },
}

impl Function {
    pub fn parse(head: &[TokenTree], body: &Group) -> Result<Function> {
        let parser = |input: ParseStream<'_>| {
            let visibility: Visibility = input.parse()?;
            let default: Option<Token![default]> = input.parse()?;
            Ok((quote!(#visibility #default), input.parse()?))
        };
        let (front, signature) = parser.parse2(for_parsing(quote!(#(#head)*)))?;
        let (inner_attributes, statements) = split_inner_attributes(body);
        Ok(Function { front, signature, inner_attributes, statements })
    }

    pub fn output(&self) -> Option<&Type> {
        let ReturnType::Type(_, output) = &self.signature.output else { return None };
        Some(bare(output))
    }

    pub fn shape(&self, tracks_caller: bool) -> Shape {
        if self.signature.asyncness.is_some() {
            return Shape::Async;
        }
        let Some(output) = self.output() else { return Shape::Plain };
        let tokens = take_apart(self.statements.clone());
        if is_only_a_future(output) {
            if is_async_block(&tokens) {
                return Shape::AsyncBlock;
            }
            let all = flatten(self.statements.clone());
            // Neither would give the wrapper's type, which every way out of the function then must.
            let returns_early = tracks_caller && all.iter().any(|token| is_word(token, "return"));
            if returns_early || self.calls_itself(&all) {
                return Shape::Plain;
            }
            return Shape::MakesFuture;
        }
        if let [.., owner, _, _, method, last] = &tokens[..]
            && is_word(owner, "Box")
            && is_word(method, "pin")
            && let Some(parentheses) = as_group(last, Delimiter::Parenthesis)
            && is_async_block(&Vec::from_iter(parentheses.stream()))
        {
            let before = &tokens[..tokens.len() - 1];
            let in_path = |token| matches!(token, &TokenTree::Ident(_)) || is_punct(token, ':');
            let works_first = !before.iter().all(in_path);
            return Shape::Boxes { before: quote!(#(#before)*), parentheses, works_first };
        }
        Shape::Plain
    }

    /// Whether `tokens` name this function, and not another's method of the same name.
    fn calls_itself(&self, tokens: &[TokenTree]) -> bool {
        let name = self.signature.ident.to_string();
        (0..tokens.len()).filter(|&at| is_word(&tokens[at], &name)).any(|at| match &tokens[..at] {
            [.., owner, dot] if is_punct(dot, '.') => is_word(owner, "self"),
            [.., owner, one, two] if is_punct(one, ':') && is_punct(two, ':') => {
                is_word(owner, "Self")
            }
            _ => true,
        })
    }

    /// A closure takes its signature from the function's `impl Fn`, which no inner block can be given.
    pub fn is_async_and_returns_closure(&self) -> bool {
        let output = flatten(quote::ToTokens::to_token_stream(&self.signature.output));
        let has = |word| output.iter().any(|token| is_word(token, word));
        self.signature.asyncness.is_some()
            && has("impl")
            && !has("dyn")
            && ["Fn", "FnMut", "FnOnce"].into_iter().any(has)
    }

    /// The type of its result, if an expression can name that. Not `!`, one with `impl`, or a macro's.
    pub fn nameable_output(&self) -> Option<TokenStream> {
        let output = self.output().map_or_else(|| quote!(()), quote::ToTokens::to_token_stream);
        let is_nameless = |token: &TokenTree| is_word(token, "impl") || is_punct(token, '!');
        (!flatten(output.clone()).iter().any(is_nameless)).then_some(output)
    }

    /// Keeps the compiler from calling the parameters unused of which `is_used` says so. Says whether there are any.
    pub fn allow_unused(&mut self, is_used: impl Fn(&Ident) -> bool) -> bool {
        let mut has_any = false;
        for input in &mut self.signature.inputs {
            if let FnArg::Typed(typed) = input
                && plain_name(&typed.pat).is_some_and(&is_used)
            {
                typed.attrs.push(syn::parse_quote!(#[allow(unused_variables)]));
                has_any = true;
            }
        }
        has_any
    }

    /// Gives the statements that move the parameters into a closure or an async block, so that they
    /// drop there as they would have here. Captures alone drop in the order of their first use.
    pub fn move_parameters(&mut self) -> TokenStream {
        let mut moves = TokenStream::new();
        for (index, input) in self.signature.inputs.iter_mut().enumerate() {
            let typed = match input {
                FnArg::Typed(typed) => typed,
                // It is the only capture left to drop, so it goes last, as it must.
                FnArg::Receiver(receiver) => {
                    let receiver = receiver.self_token;
                    moves.extend(quote!(::fdr_writer::__private::capture(&#receiver);));
                    continue;
                }
            };
            let plain = plain_name(&typed.pat).cloned();
            if plain.is_some() && matches!(bare(&typed.ty), Type::Reference(_)) {
                continue;
            }
            let name = plain
                .clone()
                .unwrap_or_else(|| format_ident!("argument{index}", span = Span::mixed_site()));
            let (conditions, lints): (Vec<_>, Vec<_>) =
                typed.attrs.drain(..).partition(|attribute| attribute.path().is_ident("cfg"));
            if plain.is_none() {
                // What the pattern leaves behind drops after what it binds.
                moves.extend(quote!(#(#conditions)* let mut #name = #name;));
            }
            let pattern = &typed.pat;
            moves.extend(quote!(#(#conditions)* #(#lints)* let #pattern = #name;));
            *typed.pat = Pat::Ident(PatIdent {
                attrs: Vec::new(),
                by_ref: None,
                mutability: None,
                ident: name,
                subpat: None,
            });
            typed.attrs = conditions;
        }
        moves
    }
}

fn plain_name(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(PatIdent { by_ref: None, subpat: None, ident, .. }) => Some(ident),
        _ => None,
    }
}

fn bare(written: &Type) -> &Type {
    match written {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(parenthesized) => bare(&parenthesized.elem),
        _ => written,
    }
}

fn is_async_block(tokens: &[TokenTree]) -> bool {
    let ([first, block] | [first, _, block]) = tokens else { return false };
    is_word(first, "async") && as_group(block, Delimiter::Brace).is_some()
}

/// Whether the type is `impl Future` with no bound that a wrapper would fail to meet.
fn is_only_a_future(output: &Type) -> bool {
    let Type::ImplTrait(opaque) = output else { return false };
    let automatic = ["Send", "Sync", "Unpin", "Sized", "UnwindSafe", "RefUnwindSafe"];
    let named = opaque.bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last(),
        _ => None,
    });
    let mut traits = named.filter(|name| !automatic.iter().any(|known| name.ident == known));
    let (Some(only), None) = (traits.next(), traits.next()) else { return false };
    let is_output = |argument: &GenericArgument| match argument {
        GenericArgument::AssocType(associated) => associated.ident == "Output",
        GenericArgument::Constraint(constraint) => constraint.ident == "Output",
        _ => false,
    };
    // Without `Output`, it may be a trait of the same name.
    let PathArguments::AngleBracketed(arguments) = &only.arguments else { return false };
    only.ident == "Future" && arguments.args.iter().all(is_output)
}
