//! Writes the new body of a function. Its statements stay where `return`, `?`, coercions and the
//! order of drops mean what they meant.

use proc_macro2::{Group, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Error, Ident, Result, Type};

use crate::attr::Options;
use crate::block::{self, Item, Kind};
use crate::function::{Function, Shape};
use crate::tokens::regroup;

/// Where an attribute comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Written,
    Inherited,
}

pub fn item(options: TokenStream, tokens: TokenStream, origin: Origin) -> Result<TokenStream> {
    let mut options = Options::parse(options)?;
    let mut item = Item::new(tokens);
    if origin == Origin::Written
        && let Some(inherited) = item.disinherit()
    {
        options.slow = options.slow.or(Options::parse(inherited)?.slow);
    }
    if options.skip {
        return Ok(item.into_token_stream());
    }
    let (Some(kind), Some((head, body))) = (item.kind(), item.head_and_body()) else {
        let places = "`instrument` goes on a function with a body, \
                      an `impl` block, a trait or an inline `mod`";
        return Err(Error::new(Span::call_site(), places));
    };
    let attributes = item.attributes();
    if kind == Kind::Block {
        let own = options.name.as_ref().map(|name| name.span());
        if let Some(span) = own.or(options.args.first().map(Ident::span)) {
            return Err(Error::new(span, "put `name` and `args` on a function inside the block"));
        }
        let body = block::hand_down(&options, &body);
        return Ok(quote!(#attributes #(#head)* #body));
    }

    let mut function = Function::parse(head, &body)?;
    if let Some(keyword) = function.signature.constness {
        let why = "a `const fn` cannot be recorded, since it may run at compile time: \
                   remove `const` or the attribute";
        return Err(Error::new(keyword.span, why));
    }
    if item.has_attribute("naked") {
        return Err(Error::new(Span::call_site(), "a naked function cannot be recorded"));
    }
    if function.is_async_and_returns_closure() {
        return Ok(item.into_token_stream());
    }
    let statements = statements(&options, &mut function, &body, &item)?;
    let Function { front, signature, inner_attributes, .. } = &function;
    let body = regroup(&body, quote!(#inner_attributes #statements));
    Ok(quote!(#attributes #front #signature #body))
}

fn statements(
    options: &Options,
    function: &mut Function,
    body: &Group,
    item: &Item,
) -> Result<TokenStream> {
    let private = quote!(::fdr_writer::__private);
    let shape = function.shape(item.has_attribute("track_caller"));
    // A closure has no caller's location.
    let in_closure = matches!(shape, Shape::MakesFuture) && !item.has_attribute("track_caller");
    let mut moves = TokenStream::new();
    if in_closure || matches!(shape, Shape::Async) {
        moves = function.move_parameters();
    }
    let site = site(options, &function.signature.ident, !matches!(shape, Shape::Plain));
    let arguments = arguments(options, function)?;

    let [call, output] =
        ["__fdr_call", "__fdr_output"].map(|name| Ident::new(name, Span::mixed_site()));
    let written = &function.statements;
    // This item keeps `unused_braces` and `clippy::items_after_statements` off the user's code. An
    // `allow` would clash with the user's `forbid`.
    let quiet = quote!(
        const _: () = ();
    );
    let nested = regroup(body, quote!(#quiet #written));
    let unpolled = quote!(let #call = #private::Task::new(#site, #arguments););
    let started = quote!(let #call = #private::Task::new(#site, #arguments).start(););
    Ok(match shape {
        Shape::Plain if options.args.is_empty() => {
            quote!(let #call = #private::Frame::enter(#site); #quiet #written)
        }
        Shape::Plain => {
            quote!(let #call = #private::Frame::enter_with(#site, #arguments); #quiet #written)
        }
        Shape::Async => {
            // The first `return` gives the block the function's type without naming it. For `!`
            // there is nothing to coerce, and the `return` would be unreachable code.
            let (outside, inside) = match function.output() {
                Some(Type::Never(_)) => Default::default(),
                _ => {
                    let hint = quote!(if false { return #output.value(); });
                    (quote!(let #output = #private::Output::new(); #hint), hint)
                }
            };
            quote!(#outside #unpolled #call.wrap(async move { #inside #moves #nested }).await)
        }
        Shape::AsyncBlock => quote!(#unpolled #call.wrap(#written)),
        Shape::MakesFuture if in_closure => {
            quote!(#started #call.wrap(#private::run(move || { #moves #nested })))
        }
        Shape::MakesFuture => quote!(#started #call.wrap(#nested)),
        Shape::Boxes { before, parentheses, works_first } => {
            let block = parentheses.stream();
            let wrapped = regroup(&parentheses, quote!(#call.wrap(#block)));
            let begin = if works_first { started } else { unpolled };
            quote!(#begin #quiet #before #wrapped)
        }
    })
}

/// The expression for the function's `&'static Site`.
fn site(options: &Options, function: &Ident, is_async: bool) -> TokenStream {
    let span = function.span().unwrap();
    let file = span.file();
    let line = u32::try_from(span.line()).unwrap_or(0);
    let name = options.name.as_ref().map_or_else(|| quote!(""), ToTokens::to_token_stream);
    let arguments = Vec::from_iter(options.args.iter().map(|name| name.unraw().to_string()));
    let arguments = arguments.join(",");
    let slow = options.slow.as_ref().map_or(0, |slow| slow.nanos);
    quote!(::fdr_writer::__site!(__fdr_site, #name, #is_async, #file, #line, #arguments, #slow))
}

/// The expression for the recorded arguments.
fn arguments(options: &Options, function: &Function) -> Result<TokenStream> {
    let add = |name: &Ident| {
        let Some(parameter) = function.parameter(name) else {
            let message = format!("`{}` has no parameter `{name}`", function.signature.ident);
            return Err(Error::new(name.span(), message));
        };
        // A type that cannot be recorded is reported at its name in `args`.
        let mut parameter = parameter.clone();
        parameter.set_span(parameter.span().located_at(name.span()));
        let span = Span::call_site().located_at(name.span());
        Ok(quote_spanned!(span=> ::fdr_writer::__private::Argument::encode(&#parameter)))
    };
    let values = options.args.iter().map(add).collect::<Result<Vec<_>>>()?;
    Ok(quote!(::fdr_writer::__private::Arguments::new([#(#values),*])))
}
