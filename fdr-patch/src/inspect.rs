//! What a linked file says about its instrumented functions, without running it.

use fdr_core::Reason;
use fdr_core::sled_map::{self, Sled};

use crate::analysis::{self, detours};
use crate::arch::{hooked, plan};
use crate::elf::{Elf, Error, sleds, symbols};

/// How much of an executable or a shared library fdr can record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instrumentation {
    /// Functions with an entry sled.
    pub sled_functions: usize,
    /// Their entry, exit and tail sleds.
    pub call_sleds: usize,
    /// Sleds of custom and typed events.
    pub event_sleds: usize,
    /// Functions built with `-finstrument-functions`.
    pub hooked_functions: usize,
}

fn all_sleds(elf: &Elf<'_>) -> Result<Vec<Sled>, Error> {
    sleds::Map::of(elf).map_or(Ok(Vec::new()), |map| map.sleds())
}

/// The symbols of a linked file's functions that have sleds and cannot be patched safely, each with
/// its reason. A function without a symbol goes by its address.
pub fn left_alone(file: &[u8]) -> Result<Vec<(String, Reason)>, Error> {
    let elf = analysis::parse(file)?;
    let sleds = sleds::in_code(&elf, all_sleds(&elf)?);
    let (mut addresses, mut reasons) = (Vec::new(), Vec::new());
    for (own, plan) in sled_map::functions(&sleds).zip(plan::plans(&elf, &sleds)) {
        if let Err(reason) = plan {
            addresses.push(own[0].function);
            reasons.push(reason);
        }
    }
    Ok(named(&elf, addresses, reasons))
}

fn named(elf: &Elf<'_>, addresses: Vec<u64>, reasons: Vec<Reason>) -> Vec<(String, Reason)> {
    let name = |(symbol, address): (&[u8], u64)| match symbol {
        [] => format!("{address:#x}"),
        symbol => String::from_utf8_lossy(symbol).into_owned(),
    };
    symbols::names(elf, &addresses).into_iter().zip(addresses).map(name).zip(reasons).collect()
}

/// What the option `patch` would do with a file.
pub enum Reach {
    /// Nothing, for this reason.
    Nothing(&'static str),
    /// It has this many functions, of which these are left alone.
    Functions(usize, Vec<(String, Reason)>),
}

/// Looks for the places of detours in a linked file that has no sleds.
pub fn reach(file: &[u8]) -> Result<Reach, Error> {
    let elf = analysis::parse(file)?;
    if let Some(obstacle) = detours::obstacle(&elf) {
        return Ok(Reach::Nothing(obstacle));
    }
    let functions = detours::analyse(&elf).functions;
    let left_alone =
        functions.iter().filter_map(|own| Some((u64::from(own.address), own.reason()?)));
    let (addresses, reasons) = left_alone.unzip();
    Ok(Reach::Functions(functions.len(), named(&elf, addresses, reasons)))
}

/// Why no function of a linked file can get a detour, if that is so.
pub fn detour_obstacle(file: &[u8]) -> Option<&'static str> {
    detours::obstacle(&analysis::parse(file).ok()?)
}

/// Whether a linked file is a Go program.
pub fn is_go(file: &[u8]) -> bool {
    analysis::parse(file).is_ok_and(|elf| crate::elf::is_go(&elf))
}

/// Says what is instrumented in a linked file, given its bytes.
pub fn inspect(file: &[u8]) -> Result<Instrumentation, Error> {
    let elf = analysis::parse(file)?;
    let sleds = all_sleds(&elf)?;
    let event_sleds = sleds.iter().filter(|sled| sled.kind.is_event()).count();
    Ok(Instrumentation {
        sled_functions: sled_map::functions(&sleds).filter(|own| sled_map::has_entry(own)).count(),
        call_sleds: sleds.len() - event_sleds,
        event_sleds,
        hooked_functions: hooked::functions(&elf).len(),
    })
}
