//! Puts one thread's buffers in order. A log holds them in any order, and may lack some.

use std::collections::BTreeMap;

/// The buffers of one thread that have come and were not yet taken. `T` stands for a buffer.
#[derive(Debug)]
pub struct BufferOrder<T> {
    /// By sequence number: the buffer's length, and the buffer.
    waiting: BTreeMap<u32, (u32, T)>,
    /// The number that follows the last one taken.
    next: u64,
}

/// A thread's next buffer.
#[derive(Debug, PartialEq, Eq)]
pub struct Next<T> {
    /// The buffer.
    pub buffer: T,
    /// Whether buffers are missing just before it.
    pub follows_gap: bool,
}

impl<T> Default for BufferOrder<T> {
    fn default() -> Self {
        BufferOrder { waiting: BTreeMap::new(), next: 0 }
    }
}

impl<T> BufferOrder<T> {
    /// Adds a buffer of `len` bytes, once expanded. Buffers with one number are copies: the longest
    /// stays, or the first of those, unless one was taken already.
    pub fn insert(&mut self, sequence: u32, len: u32, buffer: T) {
        let was_taken = u64::from(sequence) < self.next;
        let has_as_long = self.waiting.get(&sequence).is_some_and(|(known, _)| *known >= len);
        if !was_taken && !has_as_long {
            self.waiting.insert(sequence, (len, buffer));
        }
    }

    /// Takes the next buffer if none before it is missing. This is for while more may come.
    pub fn pop_adjacent(&mut self) -> Option<T> {
        let (&sequence, _) = self.waiting.first_key_value()?;
        if u64::from(sequence) != self.next {
            return None;
        }
        self.pop().map(|next| next.buffer)
    }

    /// Takes the earliest buffer. This is for when all have come.
    pub fn pop(&mut self) -> Option<Next<T>> {
        let (sequence, (_, buffer)) = self.waiting.pop_first()?;
        let follows_gap = u64::from(sequence) != self.next;
        self.next = u64::from(sequence) + 1;
        Some(Next { buffer, follows_gap })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_come_in_order_each_once_and_at_its_longest() {
        let mut order = BufferOrder::default();
        order.insert(1, 8, "short");
        assert_eq!(order.pop_adjacent(), None);
        order.insert(1, 16, "long");
        order.insert(1, 16, "as long");
        order.insert(3, 8, "last");
        order.insert(0, 8, "first");
        assert_eq!(order.pop_adjacent(), Some("first"));
        order.insert(0, 16, "too late");
        assert_eq!(order.pop(), Some(Next { buffer: "long", follows_gap: false }));
        assert_eq!(order.pop_adjacent(), None);
        assert_eq!(order.pop(), Some(Next { buffer: "last", follows_gap: true }));
        assert_eq!(order.pop(), None);
    }
}
