//! Reads the closed layout: one log or several, back to back, whole or damaged.

use fdr_core::closed;
use fdr_core::header::Header;

use super::raw_log::RawLog;
use super::scanner::{Findings, Scanner, Verify};
use crate::error::Result;
use crate::io::Input;
use crate::model::CaveatKind;

/// Finds the logs in the input with this number. At any damage it starts over and verifies all.
pub(crate) fn scan(input: &Input, number: u32, verify: Verify) -> Result<Vec<RawLog>> {
    let mut scanner = Scanner::new(input, verify);
    let mut logs = Vec::new();
    let mut offset = 0;
    loop {
        let mut header: Header = input.padded(offset)?;
        let is_intact = header.checksum.get() == header.checksum();
        offset += if is_intact { closed::first_block(&header) } else { size_of::<Header>() as u64 };
        header.layout = Header::CLOSED;
        let mut log = RawLog::new(header, number);
        let findings = scanner.add_blocks(&mut log, &mut offset)?;
        if verify != Verify::All && (findings.damaged_bytes > 0 || findings.ends_in_damage) {
            return scan(input, number, Verify::All);
        }
        if !is_intact {
            repair_header(input, &mut log);
        }
        note_losses(input, &findings, &mut log);

        let end = offset;
        offset = scanner.next_header(end)?;
        if offset > end {
            let len = offset.min(input.len) - end;
            let what = format!("has {len} bytes from byte {end} that belong to no recording");
            log.warn(CaveatKind::Damaged, input, what);
        }
        logs.push(log);
        if offset >= input.len {
            return Ok(logs);
        }
    }
}

/// Trusts a damaged header as little as it can: buffers carry their own pairs of clock readings.
fn repair_header(input: &Input, log: &mut RawLog) {
    let pairs = log.buffers.iter().map(|buffer| (buffer.ticks, buffer.monotonic));
    if let Some((first_ticks, first_nanos)) = pairs.clone().min()
        && let Some((last_ticks, last_nanos)) = pairs.max()
    {
        log.header.start_ticks.set(first_ticks);
        log.header.start_monotonic.set(first_nanos);
        let nanos = last_nanos.saturating_sub(first_nanos);
        if nanos > 100_000 {
            let rate = u128::from(last_ticks - first_ticks) * 1_000_000_000 / u128::from(nanos);
            log.header.ticks_per_second.set(rate as u64);
        }
    }
    log.header.window_start.set(0);
    log.header.window_end.set(u64::MAX);
    let what = "has a damaged header, so its clock rate and window may be wrong";
    log.warn(CaveatKind::Damaged, input, what);
}

fn note_losses(input: &Input, findings: &Findings, log: &mut RawLog) {
    let Findings { damaged_bytes, first_damage, .. } = *findings;
    if damaged_bytes > 0 {
        let what =
            format!("is damaged: {damaged_bytes} bytes were skipped, from byte {first_damage} on");
        log.warn(CaveatKind::Damaged, input, what);
    }
    let Some(end) = findings.end else {
        log.warn(CaveatKind::Cut, input, "was cut short; only what came before the cut is shown");
        log.lost_buffers = true;
        log.lost_tables = true;
        return;
    };
    let lacking = end.buffers.get().saturating_sub(log.buffers.len() as u64);
    if lacking > 0 && damaged_bytes == 0 {
        log.warn(CaveatKind::Damaged, input, format!("lacks {lacking} of its buffers"));
    }
    log.header.totals = end.totals;
    log.lost_buffers = lacking > 0;
    log.lost_tables = findings.damaged_tables;
}
