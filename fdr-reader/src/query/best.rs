//! Keeps the first few of very many values.

/// Keeps the first `limit` values by key, in at most twice that room.
pub(super) struct Best<K, V> {
    limit: usize,
    kept: Vec<(K, V)>,
    /// No value with a later key can be among the first.
    bar: Option<K>,
}

impl<K: Ord + Copy, V> Best<K, V> {
    pub fn new(limit: usize) -> Self {
        Best { limit, kept: Vec::new(), bar: None }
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
