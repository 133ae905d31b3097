//! Finds where functions have their arguments and their results, from DWARF.
//!
//! An optimizer may change how a function is called. So an argument is taken from where DWARF has it at the entry.
//! The calling convention fills in the rest only if nothing speaks against it, and otherwise those are unknown.

mod types;

use fdr_core::dwarf::{Unit, with_dwarf};
use fdr_core::values::MAX_VALUES;
use fdr_writer::interface::sources::{Place, Signature, Value};
use gimli::{AttributeValue, Operation, SectionId};

use self::types::{Language, Type};
use crate::arch::convention::{self, Taken};
use crate::elf::debug_entry::{Entry, Units};
use crate::elf::{Elf, symbols};

/// The signature of the function at each address. Without DWARF, that is its registers. `bodies` has the address
/// of each one's first instruction that is no sled, before which clang locates nothing.
pub fn of(elf: &Elf<'_>, addresses: &[u64], bodies: &[u64]) -> Vec<Signature> {
    let symbols = symbols::names(elf, addresses);
    let mut wanted: Vec<_> = addresses.iter().copied().zip(0..).collect();
    wanted.sort_unstable();
    let mut found = vec![None; addresses.len()];
    let is_needed = |id| {
        use SectionId::{DebugLoc, DebugLocLists, DebugRanges, DebugRngLists};
        [DebugLoc, DebugLocLists, DebugRanges, DebugRngLists].contains(&id)
    };
    with_dwarf(elf, is_needed, |dwarf| {
        let units = Units::of(dwarf);
        // With `-g1` a unit has only lines, and its functions would seem to take nothing.
        for unit in units.iter().filter(|&unit| has_any(unit, &wanted) && has_types(unit)) {
            let mut entries = unit.entries();
            while let Ok(Some(own)) = entries.next_dfs() {
                if own.tag() == gimli::DW_TAG_subprogram
                    && let Ok(Some(code)) =
                        unit.die_ranges(own).and_then(|mut ranges| ranges.next())
                    && let Some(index) = starting_at(code.begin, &wanted)
                    && found[index].is_none()
                    && let Some(function) = units.entry(unit, own.offset())
                {
                    let symbol = String::from_utf8_lossy(symbols[index]);
                    found[index] = Some(signature(&function, bodies[index], &symbol));
                }
            }
        }
    });
    found.into_iter().map(|signature| signature.unwrap_or_else(registers)).collect()
}

fn has_any(unit: Unit<'_, '_>, wanted: &[(u64, usize)]) -> bool {
    let Ok(mut ranges) = unit.unit_ranges() else { return false };
    std::iter::from_fn(|| ranges.next().ok()?).any(|range| {
        let next = wanted.partition_point(|(address, _)| *address < range.begin);
        wanted.get(next).is_some_and(|&(address, _)| address < range.end)
    })
}

fn starting_at(begin: u64, wanted: &[(u64, usize)]) -> Option<usize> {
    let index = wanted.binary_search_by_key(&begin, |&(address, _)| address).ok()?;
    Some(wanted[index].1)
}

fn registers() -> Signature {
    let arguments = convention::argument_registers().map(Value::Register).collect();
    Signature {
        names: String::new(),
        arguments,
        result: Some(Value::Register(Place::Result(0))),
        state: None,
    }
}

struct Parameter {
    name: Option<String>,
    own_type: Type,
    /// Whether DWARF has it anywhere at the entry, if only in a frame that is yet to be made.
    is_located: bool,
    /// The registers that it has its words in there.
    registers: Vec<Place>,
}

fn formal_parameters<'a, 'data>(function: &Entry<'a, 'data>) -> Vec<Entry<'a, 'data>> {
    let unpacked = function.children().into_iter().flat_map(|child| match child.tag() {
        gimli::DW_TAG_GNU_formal_parameter_pack => child.children(),
        _ => vec![child],
    });
    unpacked.filter(|child| child.tag() == gimli::DW_TAG_formal_parameter).collect()
}

/// In the order of the source, which an instance of an inlined function need not keep.
fn parameters(function: &Entry<'_, '_>, entry_address: u64, language: Language) -> Vec<Parameter> {
    let instances = formal_parameters(function);
    let origin = function.follow(gimli::DW_AT_abstract_origin);
    let mut parameters = Vec::new();
    for declared in origin.as_ref().map_or_else(|| instances.clone(), formal_parameters) {
        let is_its = |own: &&Entry<'_, '_>| {
            own.is(&declared)
                || own.follow(gimli::DW_AT_abstract_origin).is_some_and(|of| of.is(&declared))
        };
        let (instance, name) = (instances.iter().find(is_its), declared.name());
        // gcc declares these for all variants of a constructor or a destructor.
        if instance.is_none() && matches!(name.as_deref(), Some("__in_chrg" | "__vtt_parm")) {
            continue;
        }
        let registers = instance.and_then(|own| registers_at(own, entry_address));
        parameters.push(Parameter {
            name,
            own_type: language.type_of(&declared),
            is_located: registers.is_some(),
            registers: registers.unwrap_or_default(),
        });
    }
    parameters
}

/// Nothing if the parameter is nowhere at that address, and no registers if it is elsewhere.
fn registers_at(parameter: &Entry<'_, '_>, address: u64) -> Option<Vec<Place>> {
    let expression = match parameter.own.attr_value(gimli::DW_AT_location)? {
        AttributeValue::Exprloc(expression) => expression,
        list => {
            let mut list = parameter.unit.attr_locations(list).ok()??;
            let mut all = std::iter::from_fn(|| list.next().ok()?);
            all.find(|one| (one.range.begin..one.range.end).contains(&address))?.data
        }
    };
    let mut operations = expression.operations(parameter.unit.encoding());
    let mut registers = Vec::new();
    let mut pieces = 0;
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Operation::Register { register } => match convention::argument_register(register.0) {
                Some(place) => registers.push(place),
                None => return Some(Vec::new()),
            },
            Operation::Piece { size_in_bits: 64, bit_offset: None } if pieces < registers.len() => {
                pieces += 1
            }
            Operation::FrameOffset { .. } | Operation::RegisterOffset { .. } => {
                return Some(Vec::new());
            }
            _ => return None,
        }
    }
    Some(registers)
}

/// The places that the convention gives the parameters, as far as it is known.
fn conventional_places(
    parameters: &[Parameter],
    result: Type,
    language: Language,
) -> Vec<Option<[Place; 2]>> {
    let mut taken = Taken::default();
    match result {
        Type::Indirect | Type::Large => _ = taken.integers(1),
        Type::Unknown if !language.is_rust => return Vec::new(),
        _ => {}
    }
    let place = |parameter: &Parameter| match parameter.own_type {
        Type::Nothing => Some(None),
        Type::Float => {
            taken.float();
            Some(None)
        }
        Type::Unknown | Type::Large => None,
        // Rust passes these as two arguments, of which only the second may go on the stack.
        Type::Str | Type::Words(2) if language.is_rust => {
            Some(Some([(); 2].map(|()| taken.integers(1)[0])))
        }
        Type::StringView | Type::Words(2) => Some(Some(taken.integers(2))),
        _ => Some(Some(taken.integers(1))),
    };
    parameters.iter().map_while(place).collect()
}

fn value(own_type: Type, places: &[Place]) -> Value {
    match (own_type, places) {
        (Type::Unsigned(bytes), &[place, ..]) => Value::Unsigned(place, bytes),
        (Type::Signed(bytes), &[place, ..]) => Value::Signed(place, bytes),
        (Type::Bool, &[place, ..]) => Value::Bool(place),
        (Type::Pointer, &[place, ..]) => Value::Pointer(place),
        (Type::CText, &[place, ..]) => Value::CText(place),
        (Type::StringPointer, &[place, ..]) => Value::TextObject(place),
        (Type::Str, &[address, len]) | (Type::StringView, &[len, address]) => {
            Value::Text(address, len)
        }
        _ => Value::Unknown,
    }
}

fn signature(function: &Entry<'_, '_>, entry_address: u64, symbol: &str) -> Signature {
    let language =
        Language { is_rust: is_in_rust(function), has_gnu_strings: symbol.contains("__cxx11") };
    let (parameters, result) =
        (parameters(function, entry_address, language), language.type_of(function));

    let is_copy = symbol.contains('.') && !language.is_rust && !symbol.contains(".llvm.");
    let is_normal = |way| way == AttributeValue::CallingConvention(gimli::DW_CC_normal);
    let is_as_declared =
        !is_copy && function.value(gimli::DW_AT_calling_convention).is_none_or(is_normal);
    let is_exported = !language.is_rust && function.value(gimli::DW_AT_external).is_some();
    let mut conventional = conventional_places(&parameters, result, language);
    let agrees = |(parameter, places): (&Parameter, &Option<[Place; 2]>)| {
        let is_there = parameter.is_located || is_exported || parameter.own_type == Type::Nothing;
        is_there && places.is_none_or(|places| places.starts_with(&parameter.registers))
    };
    if !is_as_declared || !parameters.iter().zip(&conventional).all(agrees) {
        conventional.clear();
    }

    let mut signature = Signature::default();
    let mut names = Vec::new();
    for (index, parameter) in parameters.iter().enumerate().take(MAX_VALUES) {
        let places = conventional.get(index).and_then(Option::as_ref);
        signature
            .arguments
            .push(value(parameter.own_type, places.map_or(&parameter.registers, |places| places)));
        names.push(
            parameter.name.clone().unwrap_or_else(|| format!("arg{}", index + 1)).replace(',', ""),
        );
    }
    if parameters.len() > MAX_VALUES {
        names.push("...".into());
    }
    signature.names = names.join(",");
    if result != Type::Nothing {
        let places: &[_] = if is_as_declared { &[Place::Result(0), Place::Result(1)] } else { &[] };
        signature.result = Some(value(result, places));
    }
    signature
}

fn is_in_rust(function: &Entry<'_, '_>) -> bool {
    let mut entries = function.unit.entries();
    let language =
        entries.next_dfs().ok().flatten().and_then(|root| root.attr_value(gimli::DW_AT_language));
    language == Some(AttributeValue::Language(gimli::DW_LANG_Rust))
}

fn has_types(unit: Unit<'_, '_>) -> bool {
    let mut entries = unit.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.tag() == gimli::DW_TAG_formal_parameter || entry.has_attr(gimli::DW_AT_type) {
            return true;
        }
    }
    false
}
