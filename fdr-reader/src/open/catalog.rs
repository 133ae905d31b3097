//! Gathers the functions of all recordings, each once however many recordings have it.

use std::sync::Arc;

use fdr_core::{FunctionId, table};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Function, FunctionIndex, Location, Object, ObjectKind};
use crate::stack::IdInfo;

pub(super) struct Catalog {
    pub functions: Vec<Function>,
    /// With their numbers.
    objects: FxHashMap<Arc<Object>, usize>,
    /// By object number and ordinal.
    known: FxHashMap<(usize, u32), FunctionIndex>,
    /// The ordinal of each span, by object number, name and place.
    spans: FxHashMap<(usize, Box<str>, Option<Location>), u32>,
    source_files: FxHashSet<Arc<str>>,
    /// How many more function ids the size of the files can justify.
    id_room: usize,
}

impl Catalog {
    pub fn new(file_bytes: u64) -> Self {
        Catalog {
            functions: Vec::new(),
            objects: FxHashMap::default(),
            known: FxHashMap::default(),
            spans: FxHashMap::default(),
            source_files: FxHashSet::default(),
            id_room: (FunctionId::MAX.0 as usize + 1).saturating_add(file_bytes as usize / 4),
        }
    }

    /// The shared copy of `object`, and its number.
    pub fn object(&mut self, object: Object) -> (Arc<Object>, usize) {
        let next = self.objects.len();
        let entry = self.objects.entry(Arc::new(object));
        (entry.key().clone(), *entry.or_insert(next))
    }

    /// The shared copy of a source file's name.
    pub fn source_file(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.source_files.get(name) {
            return known.clone();
        }
        let file: Arc<str> = name.into();
        self.source_files.insert(file.clone());
        file
    }

    /// Adds `function` of the object with this number, unless it is there.
    pub fn add(&mut self, object: usize, mut function: Function) -> FunctionIndex {
        // Each has a block of its own, in the order in which a run has reached them.
        if function.object.kind == ObjectKind::Spans {
            let next = self.spans.len() as u32;
            let key = (object, function.symbol.clone(), function.location.clone());
            function.ordinal = *self.spans.entry(key).or_insert(next);
        }
        let key = (object, function.ordinal);
        if let Some(&index) = self.known.get(&key) {
            let known = &mut self.functions[index.get()];
            if known.address == function.address
                && (known.symbol == function.symbol || known.address != 0)
            {
                // One build may run stripped on one host and whole on another.
                if known.symbol.is_empty() {
                    known.symbol = function.symbol;
                }
                return index;
            }
        }
        let index = FunctionIndex(self.functions.len() as u32);
        self.functions.push(Function { index, ..function });
        self.known.insert(key, index);
        index
    }

    /// Makes room in a recording's `ids` for those below `end`, unless that is more than is sane.
    pub fn grow(&mut self, ids: &mut Vec<IdInfo>, end: usize) -> Option<()> {
        if end >> FunctionId::BITS > 1 {
            return None;
        }
        let more = end.saturating_sub(ids.len());
        self.id_room = self.id_room.checked_sub(more)?;
        ids.resize(ids.len() + more, IdInfo::default());
        Some(())
    }

    /// Makes up a function, `#id`, for an id that has records and no entry in a table.
    pub fn invent(&mut self, recording: [u8; 16], ids: &mut Vec<IdInfo>, id: u32) {
        if self.grow(ids, id as usize + 1).is_none() {
            return;
        }
        // An id means nothing in another recording, so each gets an object of its own.
        let size = u128::from_le_bytes(recording) as u64;
        let (object, number) = self.object(Object { size, ..Object::default() });
        let mut function = Function::new(object, id, format!("#{id}").into());
        function.exact = false;
        ids[id as usize] = IdInfo::shown(self.add(number, function), table::Object::HOOKS);
    }
}
