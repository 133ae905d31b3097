//! The values that `args(...)` and `ret` ask for: their syntax, their names, and the code that keeps them.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Result, Token};

use crate::tokens::flatten;

/// How a value is recorded.
#[derive(Clone, Copy)]
pub enum Format {
    /// As its type allows.
    Plain,
    Debug,
    Display,
}

impl Format {
    /// The expression for what is kept of the value that `reference` refers to. A type that will not do is reported at `span`.
    pub fn keep(self, reference: TokenStream, span: Span) -> TokenStream {
        let span = Span::call_site().located_at(span);
        match self {
            Format::Plain => {
                quote_spanned!(span=> ::fdr_writer::__private::plain(#reference).keep())
            }
            Format::Debug => quote_spanned!(span=> ::fdr_writer::__private::debugged(#reference)),
            Format::Display => {
                quote_spanned!(span=> ::fdr_writer::__private::displayed(#reference))
            }
        }
    }
}

/// One of `args(...)`: an expression, perhaps after a sigil, and that perhaps after `name =`.
pub struct Argument {
    name: Option<Ident>,
    format: Format,
    expression: Expr,
}

impl Parse for Argument {
    fn parse(input: ParseStream<'_>) -> Result<Argument> {
        let mut name = None;
        if input.peek(Ident::peek_any) && input.peek2(Token![=]) && !input.peek2(Token![==]) {
            name = Some(Ident::parse_any(input)?);
            input.parse::<Token![=]>()?;
        }
        let format = if input.parse::<Option<Token![?]>>()?.is_some() {
            Format::Debug
        } else if input.parse::<Option<Token![%]>>()?.is_some() {
            Format::Display
        } else {
            Format::Plain
        };
        Ok(Argument { name, format, expression: input.parse()? })
    }
}

impl Argument {
    pub fn span(&self) -> Span {
        self.expression.span()
    }

    /// What the log calls it, where names are separated by commas.
    pub fn name(&self) -> String {
        if let Some(name) = &self.name {
            return name.unraw().to_string();
        }
        let text = self.expression.to_token_stream().to_string();
        String::from_iter(text.split_whitespace()).replace("r#", "").replace(',', ";")
    }

    /// Whether its expression has this word.
    pub fn mentions(&self, word: &Ident) -> bool {
        let tokens = flatten(self.expression.to_token_stream());
        tokens.iter().any(|token| matches!(token, TokenTree::Ident(own) if own == word))
    }

    fn keep(&self) -> TokenStream {
        let expression = &self.expression;
        self.format.keep(quote!(&(#expression)), self.span())
    }
}

/// The expression for what is kept of all of them, if the function at `site` wants that.
pub fn arguments(arguments: &[Argument], site: &Ident) -> TokenStream {
    let option = quote!(::core::option::Option);
    if arguments.is_empty() {
        return quote!(#option::None::<()>);
    }
    let list = arguments.iter().rfold(quote!(()), |rest, first| {
        let first = first.keep();
        quote!((#first, #rest))
    });
    quote!(if ::fdr_writer::__private::wants_values(#site) { #option::Some(#list) } else { #option::None })
}
