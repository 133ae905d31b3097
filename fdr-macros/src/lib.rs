//! The `instrument` attribute of the fdr flight data recorder. Use it through `fdr-writer`, which
//! documents it and holds all that its expansion calls.
//!
//! `attr` parses the options, `block` hands them down to the items of an `impl`, `trait` or `mod`,
//! `function` takes a function apart, and `expand` gives it its new body. The user's statements are
//! never parsed, so they keep their spans and get the compiler's own errors.

use proc_macro::TokenStream;

#[cfg(feature = "expand")]
mod attr;
#[cfg(feature = "expand")]
mod block;
#[cfg(feature = "expand")]
mod expand;
#[cfg(feature = "expand")]
mod function;
#[cfg(feature = "expand")]
mod tokens;
#[cfg(feature = "expand")]
mod values;

/// This form of the attribute records.
#[cfg(feature = "expand")]
#[proc_macro_attribute]
pub fn instrument(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = expand::item(options.into(), item.clone().into(), expand::Origin::Written);
    expanded.map_or_else(|error| refuse(&error, item), Into::into)
}

/// What `instrument` on a block puts on each item inside. It passes over what it cannot record.
#[cfg(feature = "expand")]
#[doc(hidden)]
#[proc_macro_attribute]
pub fn inherited(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = expand::item(options.into(), item.clone().into(), expand::Origin::Inherited);
    expanded.map_or(item, Into::into)
}

/// This form of the attribute checks its options and leaves the item as written.
#[cfg(feature = "expand")]
#[proc_macro_attribute]
pub fn checked(options: TokenStream, item: TokenStream) -> TokenStream {
    match expand::item(options.into(), item.clone().into(), expand::Origin::Written) {
        Ok(_) => item,
        Err(error) => refuse(&error, item),
    }
}

/// This form of the attribute leaves the item as written.
#[proc_macro_attribute]
pub fn as_written(_options: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// Keeps the item beside the error, so that its users raise no more errors.
#[cfg(feature = "expand")]
fn refuse(error: &syn::Error, item: TokenStream) -> TokenStream {
    [error.to_compile_error().into(), item].into_iter().collect()
}
