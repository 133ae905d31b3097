//! Writes the new body of a function. Its statements stay where `return`, `?`, coercions and the
//! order of drops mean what they meant.
//!
//! Clippy and rustdoc get the function as it was written, so the expansion can neither add a lint nor hide one.

use proc_macro2::{Group, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Ident, Result, Type};

use crate::attr::Options;
use crate::block::{self, Item, Kind};
use crate::function::{Function, Shape};
use crate::tokens::regroup;
use crate::values::{self, Argument};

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
        let name = options.name.as_ref().map(|name| name.span());
        let values = options.args.first().map(Argument::span).or(options.ret.map(|(_, span)| span));
        if let Some(span) = name.or(values) {
            return Err(Error::new(
                span,
                "put `name`, `args` and `ret` on a function inside the block",
            ));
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
    let written = as_written(&options, &mut function, &body, &item);
    let statements = statements(&options, &mut function, &body, &item)?;
    let Function { front, signature, inner_attributes, .. } = &function;
    let body = regroup(&body, quote!(#inner_attributes #statements));
    Ok(quote! {
        #[cfg(any(clippy, doc))] #written
        #[cfg(not(any(clippy, doc)))] #attributes #front #signature #body
    })
}

/// The item with nothing changed, but that a parameter which is recorded counts as used.
fn as_written(
    options: &Options,
    function: &mut Function,
    body: &Group,
    item: &Item,
) -> TokenStream {
    if !function.allow_unused(|name| options.args.iter().any(|argument| argument.mentions(name))) {
        return item.to_token_stream();
    }
    let (attributes, Function { front, signature, .. }) = (item.attributes(), function);
    quote!(#attributes #front #signature #body)
}

fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

fn statements(
    options: &Options,
    function: &mut Function,
    body: &Group,
    item: &Item,
) -> Result<TokenStream> {
    let private = quote!(::fdr_writer::__private);
    let tracks_caller = item.has_attribute("track_caller");
    let shape = function.shape(tracks_caller);
    let [site, call, result] = ["__fdr_function", "__fdr_call", "__fdr_result"].map(hidden);

    if let (Some((_, span)), Shape::Plain) = (options.ret, &shape)
        && (tracks_caller || matches!(function.output(), Some(Type::Never(_))))
    {
        return Err(Error::new(
            span,
            "`ret` cannot record a function that is `#[track_caller]` or never returns",
        ));
    }
    // A closure has no caller's location.
    let in_closure = match shape {
        Shape::Plain => options.ret.is_some(),
        Shape::MakesFuture => !tracks_caller,
        _ => false,
    };
    let mut moves = TokenStream::new();
    if in_closure || matches!(shape, Shape::Async) {
        moves = function.move_parameters();
    }
    let find_site = site_of(options, &function.signature.ident, !matches!(shape, Shape::Plain));
    let arguments = values::arguments(&options.args, &site);
    let written = function.statements.clone();
    // This item keeps `unused_braces` off the user's code. An `allow` would clash with the user's `forbid`.
    let quiet = quote!(
        const _: () = ();
    );
    let nested = regroup(body, quote!(#quiet #written));
    let unpolled =
        quote!(let #site = #find_site; let #call = #private::Task::new(#site, #arguments););
    let started = quote!(#unpolled let #call = #call.start(););
    let wrap = |future: TokenStream| match options.ret {
        None => quote!(#call.wrap(#future)),
        Some((format, span)) => {
            let keep = format.keep(result.to_token_stream(), span);
            quote!(#call.wrap_with(#future, |#result| #keep))
        }
    };
    Ok(match shape {
        Shape::Plain => {
            let mut enter = quote!(#private::Frame::enter(#site));
            if !options.args.is_empty() {
                enter = quote!(#private::Frame::enter_with(#site, #arguments));
            }
            let enter = quote!(let #site = #find_site; let #call = #enter;);
            let Some((format, span)) = options.ret else {
                return Ok(quote!(#enter #quiet #written));
            };
            let output = function.nameable_output().map(|output| quote!(-> #output));
            let keep = format.keep(quote!(&#result), span);
            quote! {
                #enter
                let #result = #private::run(move || #output { #moves #nested });
                if #private::wants_values(#site) {
                    #call.leave_with(#keep);
                }
                #result
            }
        }
        Shape::Async => match function.nameable_output() {
            // One future in place of two halves the depth of its type, and the stack that a debug build takes.
            Some(output) if item.has_only_inert_attributes() => {
                function.signature.asyncness = None;
                // The edition of these tokens makes the type capture every lifetime, as that of an `async fn` does.
                function.signature.output =
                    syn::parse_quote!(-> impl ::core::future::Future<Output = #output>);
                // The first `return` gives the block its type, to which the others coerce.
                let hint = quote!(if false { return #private::Output::<#output>::new().value(); });
                let future = wrap(quote!(async move { #hint #moves #nested }));
                quote!(#unpolled #future)
            }
            _ => {
                // The same, without naming the type. For `!` there is nothing to coerce, and the `return` would be
                // unreachable code.
                let output = hidden("__fdr_output");
                let (outside, inside) = match function.output() {
                    Some(Type::Never(_)) => Default::default(),
                    _ => {
                        let hint = quote!(if false { return #output.value(); });
                        (quote!(let #output = #private::Output::new(); #hint), hint)
                    }
                };
                let future = wrap(quote!(async move { #inside #moves #nested }));
                quote!(#outside #unpolled #future.await)
            }
        },
        Shape::AsyncBlock => {
            let future = wrap(written);
            quote!(#unpolled #future)
        }
        Shape::MakesFuture => {
            let made = if in_closure {
                quote!(#private::run(move || { #moves #nested }))
            } else {
                quote!(#nested)
            };
            let future = wrap(made);
            quote!(#started #future)
        }
        Shape::Boxes { before, parentheses, works_first } => {
            let wrapped = regroup(&parentheses, wrap(parentheses.stream()));
            let begin = if works_first { started } else { unpolled };
            quote!(#begin #quiet #before #wrapped)
        }
    })
}

/// The expression for the function's `&'static MacroFunction`.
fn site_of(options: &Options, function: &Ident, is_async: bool) -> TokenStream {
    let span = function.span().unwrap();
    let file = span.file();
    let line = u32::try_from(span.line()).unwrap_or(0);
    let name = options.name.as_ref().map_or_else(|| quote!(""), ToTokens::to_token_stream);
    let arguments = Vec::from_iter(options.args.iter().map(Argument::name)).join(",");
    let slow = options.slow.as_ref().map_or(0, |slow| slow.nanos);
    let item = if is_async { quote!(__FDR_TASK) } else { quote!(__FDR_SITE) };
    quote!(
        ::fdr_writer::__site!(__fdr_site, #item, #name, #is_async, #file, #line, #arguments, #slow)
    )
}
