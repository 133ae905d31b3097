//! The entries of a file's DWARF, and the way from one to another.

use fdr_core::dwarf::{Bytes, Dwarf, Unit};
use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset};

/// How many entries may lie between one and the one that has its attribute.
const MOST_ORIGINS: usize = 4;

/// A file's DWARF with all of its units, in order.
pub struct Units<'a, 'data> {
    dwarf: &'a Dwarf<'data>,
    all: Vec<gimli::Unit<Bytes<'data>>>,
}

impl<'a, 'data> Units<'a, 'data> {
    pub fn of(dwarf: &'a Dwarf<'data>) -> Self {
        Units { dwarf, all: fdr_core::dwarf::units(dwarf).collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = Unit<'_, 'data>> {
        self.all.iter().map(|unit| unit.unit_ref(self.dwarf))
    }

    pub fn entry<'b>(
        &'b self,
        unit: Unit<'b, 'data>,
        offset: UnitOffset,
    ) -> Option<Entry<'b, 'data>> {
        Some(Entry { units: self, unit, own: unit.entry(offset).ok()? })
    }
}

#[derive(Clone)]
pub struct Entry<'a, 'data> {
    units: &'a Units<'a, 'data>,
    pub unit: Unit<'a, 'data>,
    pub own: DebuggingInformationEntry<Bytes<'data>>,
}

impl<'a, 'data> Entry<'a, 'data> {
    pub fn tag(&self) -> DwTag {
        self.own.tag()
    }

    pub fn is(&self, other: &Entry<'_, '_>) -> bool {
        self.unit.header.offset() == other.unit.header.offset()
            && self.own.offset() == other.own.offset()
    }

    /// The entry that one of its own attributes refers to.
    pub fn follow(&self, name: DwAt) -> Option<Self> {
        match self.own.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.units.entry(self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let all = &self.units.all;
                let after = all.partition_point(|unit| unit.header.offset().0 <= offset.0);
                let unit = all[..after].last()?.unit_ref(self.units.dwarf);
                self.units.entry(unit, offset.to_unit_offset(&unit.header)?)
            }
            _ => None,
        }
    }

    /// The first that has an attribute, of it and the entries that it is an instance or the definition of.
    pub fn with(&self, name: DwAt) -> Option<Self> {
        let origin = |entry: &Self| {
            entry
                .follow(gimli::DW_AT_abstract_origin)
                .or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        let mut origins = std::iter::successors(Some(self.clone()), origin).take(MOST_ORIGINS);
        origins.find(|entry| entry.own.has_attr(name))
    }

    pub fn value(&self, name: DwAt) -> Option<AttributeValue<Bytes<'data>>> {
        self.with(name)?.own.attr_value(name)
    }

    pub fn name(&self) -> Option<String> {
        let named = self.with(gimli::DW_AT_name)?;
        let name = named.unit.attr_string(named.own.attr_value(gimli::DW_AT_name)?).ok()?;
        Some(name.to_string_lossy().into())
    }

    pub fn size(&self) -> Option<u64> {
        self.own.attr_value(gimli::DW_AT_byte_size)?.udata_value()
    }

    /// Those before any that cannot be read.
    pub fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        if let Ok(mut tree) = self.unit.entries_tree(Some(self.own.offset()))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                found.push(Entry {
                    units: self.units,
                    unit: self.unit,
                    own: child.entry().clone(),
                });
            }
        }
        found
    }
}
