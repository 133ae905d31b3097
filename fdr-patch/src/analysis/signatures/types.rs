//! Sorts the types of DWARF by how they are passed, and by what can be recorded of them.

use crate::arch::convention::LARGEST_IN_REGISTERS;
use crate::elf::debug_entry::Entry;

/// How many aliases, and how many levels of members, are followed.
const MAX_DEPTH: usize = 16;
const MAX_LEVELS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// `void`, or a Rust type that takes no room.
    Nothing,
    /// With its bytes.
    Unsigned(u8),
    Signed(u8),
    Bool,
    Pointer,
    /// `char *`.
    CText,
    /// The address of a `std::string`.
    StringPointer,
    /// `&str`.
    Str,
    /// `std::string_view`, with the length first.
    StringView,
    Float,
    /// An aggregate that goes in this many integer registers.
    Words(u8),
    /// One that goes by its address, as a result too.
    Indirect,
    /// One that is a result by its address, and an argument in some other way.
    Large,
    /// Nothing is known of how it goes.
    Unknown,
}

/// What the rules depend on.
#[derive(Clone, Copy)]
pub struct Language {
    pub is_rust: bool,
    /// Whether the function's symbol shows its strings to be those of libstdc++.
    pub has_gnu_strings: bool,
}

/// An entry's type without its aliases and qualifiers. `None` for `void`, and `Some(None)` if it cannot be found.
fn bare_type<'a, 'data>(of: &Entry<'a, 'data>) -> Option<Option<Entry<'a, 'data>>> {
    const ALIASES: [gimli::DwTag; 5] = [
        gimli::DW_TAG_typedef,
        gimli::DW_TAG_const_type,
        gimli::DW_TAG_volatile_type,
        gimli::DW_TAG_restrict_type,
        gimli::DW_TAG_atomic_type,
    ];
    let mut entry = of.clone();
    for _ in 0..MAX_DEPTH {
        match entry.with(gimli::DW_AT_type)?.follow(gimli::DW_AT_type) {
            Some(alias) if ALIASES.contains(&alias.tag()) => entry = alias,
            found => return Some(found),
        }
    }
    Some(None)
}

impl Language {
    /// That of a parameter, or the result of a function.
    pub fn type_of(self, entry: &Entry<'_, '_>) -> Type {
        self.type_within(entry, MAX_LEVELS)
    }

    fn type_within(self, entry: &Entry<'_, '_>, levels: usize) -> Type {
        let Some(own) = bare_type(entry) else { return Type::Nothing };
        let Some(own) = own else { return Type::Unknown };
        match own.tag() {
            gimli::DW_TAG_base_type => base_type(&own),
            gimli::DW_TAG_enumeration_type if own.own.has_attr(gimli::DW_AT_type) && levels > 0 => {
                self.type_within(&own, levels - 1)
            }
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => self.pointer_type(&own),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type
                if self.is_rust =>
            {
                rust_aggregate(&own)
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                self.c_aggregate(&own, levels)
            }
            _ => Type::Unknown,
        }
    }

    fn pointer_type(self, pointer: &Entry<'_, '_>) -> Type {
        let name =
            bare_type(pointer).flatten().and_then(|pointee| pointee.name()).unwrap_or_default();
        if name == "char" && pointer.tag() == gimli::DW_TAG_pointer_type && !self.is_rust {
            Type::CText
        } else if name.starts_with("basic_string<char,") && self.has_gnu_strings {
            Type::StringPointer
        } else {
            Type::Pointer
        }
    }

    fn c_aggregate(self, own: &Entry<'_, '_>, levels: usize) -> Type {
        let (name, children) = (own.name().unwrap_or_default(), own.children());
        let convention = own.value(gimli::DW_AT_calling_convention);
        let is = |way| convention == Some(gimli::AttributeValue::CallingConvention(way));
        if is(gimli::DW_CC_pass_by_reference) || name.starts_with("basic_string<") {
            return Type::Indirect;
        }
        let members: Vec<_> = children
            .iter()
            .filter(|child| {
                child.tag() == gimli::DW_TAG_member && !child.own.has_attr(gimli::DW_AT_declaration)
            })
            .collect();
        if name.starts_with("basic_string_view<char,")
            && members.first().and_then(|first| first.name()).as_deref() == Some("_M_len")
        {
            return Type::StringView;
        }
        let Some(size @ 1..) = own.size() else { return Type::Unknown };
        if size > LARGEST_IN_REGISTERS {
            return Type::Large;
        }
        // gcc does not say whether a class has to go by its address, as one with a destructor does.
        let is_plain = is(gimli::DW_CC_pass_by_value)
            || children.iter().all(|child| child.tag() != gimli::DW_TAG_subprogram);
        let has_base = children.iter().any(|child| child.tag() == gimli::DW_TAG_inheritance);
        let is_integral = |member: &&Entry<'_, '_>| {
            levels > 0
                && !matches!(
                    self.type_within(member, levels - 1),
                    Type::Float | Type::Indirect | Type::Large | Type::Unknown
                )
        };
        if is_plain && !has_base && !members.is_empty() && members.iter().all(is_integral) {
            Type::Words(size.div_ceil(8) as u8)
        } else {
            Type::Unknown
        }
    }
}

fn base_type(own: &Entry<'_, '_>) -> Type {
    let Some(gimli::AttributeValue::Encoding(encoding)) = own.value(gimli::DW_AT_encoding) else {
        return Type::Unknown;
    };
    match (encoding, own.size()) {
        (_, Some(0)) => Type::Nothing,
        (gimli::DW_ATE_boolean, _) => Type::Bool,
        (gimli::DW_ATE_float, Some(..=8)) => Type::Float,
        (gimli::DW_ATE_signed | gimli::DW_ATE_signed_char, Some(bytes @ ..=8)) => {
            Type::Signed(bytes as u8)
        }
        (
            gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF,
            Some(bytes @ ..=8),
        ) => Type::Unsigned(bytes as u8),
        _ => Type::Unknown,
    }
}

/// Rust promises no convention. These cases have been the same in all its versions.
fn rust_aggregate(own: &Entry<'_, '_>) -> Type {
    match (own.name().unwrap_or_default().as_str(), own.size()) {
        (_, Some(0)) => Type::Nothing,
        ("&str" | "&mut str", _) => Type::Str,
        (name, Some(16)) if name.starts_with(['&', '*']) => Type::Words(2),
        // Up to this size it may be a pair of wide integers.
        (_, Some(17..=32)) => Type::Large,
        (_, Some(33..)) => Type::Indirect,
        _ => Type::Unknown,
    }
}
