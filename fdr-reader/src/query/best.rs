//! Keeps the first few of very many values.

use rustc_hash::FxHashSet;

/// What tells a value that may be offered several times from others.
pub(super) type Identity = Option<[u64; 4]>;

/// Keeps the first `limit` values by key, in at most twice that room.
pub(super) struct Best<K, V> {
    limit: usize,
    kept: Vec<(K, V)>,
    /// No value with a later key can be among the first.
    bar: Option<K>,
    identity: fn(&V) -> Identity,
}

impl<K: Ord + Copy, V> Best<K, V> {
    pub fn new(limit: usize) -> Self {
        Self::each_once(limit, |_| None)
    }

    /// One that keeps only the first of those with one identity.
    pub fn each_once(limit: usize, identity: fn(&V) -> Identity) -> Self {
        Best { limit, kept: Vec::new(), bar: None, identity }
    }

    /// Makes the value only if it may be among the first.
    #[inline]
    pub fn offer(&mut self, key: K, value: impl FnOnce() -> V) {
        if self.bar.is_none_or(|bar| key < bar) {
            self.kept.push((key, value()));
            if self.kept.len() / 2 > self.limit {
                self.trim();
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.kept.extend(other.kept);
    }

    fn trim(&mut self) {
        self.kept.sort_by_key(|(key, _)| *key);
        let mut seen = FxHashSet::default();
        self.kept.retain(|(_, value)| (self.identity)(value).is_none_or(|own| seen.insert(own)));
        if let Some((key, _)) = self.kept.get(self.limit) {
            self.bar = Some(*key);
        }
        self.kept.truncate(self.limit);
    }

    /// The first values, in order.
    pub fn finish(mut self) -> impl Iterator<Item = V> {
        self.trim();
        self.kept.into_iter().map(|(_, value)| value)
    }
}
