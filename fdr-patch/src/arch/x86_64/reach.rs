//! The code that direct calls and jumps can reach from some functions.

use std::collections::HashSet;

use iced_x86::FlowControl;

use super::code::{Code, target};
use crate::elf::Elf;

/// `roots`, and every address that a chain of direct calls and jumps from them leads to.
pub fn from(elf: &Elf<'_>, mut roots: Vec<u64>) -> HashSet<u64> {
    let mut reached: HashSet<u64> = roots.iter().copied().collect();
    let mut code = Code::new(elf);
    let extents = crate::elf::contents::Extents::new(elf);
    let mut decoded = HashSet::new();
    while let Some(root) = roots.pop() {
        // The whole function, since the cases of a `switch` are the targets of no direct jump.
        let extent = extents.around(root);
        let mut address = extent.as_ref().map_or(root, |extent| extent.start);
        if !decoded.insert(address) {
            continue;
        }
        while extent.as_ref().is_none_or(|extent| address < extent.end)
            && let Some(instruction) = code.at(address)
        {
            if let Some(target) = target(&instruction)
                && !extent.as_ref().is_some_and(|extent| extent.contains(&target))
                && reached.insert(target)
            {
                roots.push(target);
            }
            let falls_through = !matches!(
                instruction.flow_control(),
                FlowControl::Return
                    | FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
            );
            if extent.is_none() && !falls_through {
                break;
            }
            address = instruction.next_ip();
        }
    }
    reached
}
