//! Each seat has a counter that loom checks for unordered access, so giving one seat to two threads, or
//! handing it over without its last owner's counts, fails the model.

use fdr_core::seats::{Cursors, Seat, Seats};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use crate::model;

#[derive(Default)]
struct Table {
    cursors: Cursors,
    seats: [Seat; 2],
    counters: [UnsafeCell<u32>; 2],
}

impl Table {
    fn seats(&self) -> Seats<'_> {
        Seats::new(&self.cursors, &self.seats)
    }

    fn take(&self, owner: u64) -> Option<usize> {
        self.seats().take_free(owner).or_else(|| self.seats().take_unused(owner))
    }

    /// Takes a seat, counts a call and leaves. Says whether there was a seat.
    fn live(&self, owner: u64) -> bool {
        let Some(index) = self.take(owner) else { return false };
        // SAFETY: a seat has one owner at a time, which is what loom checks.
        self.counters[index].with_mut(|count| unsafe { *count += 1 });
        self.seats().leave(&self.seats[index]);
        true
    }

    /// Frees the seat of a dead owner, and gives the slot that it held.
    fn evict(&self, dead: u64, evictor: u64) -> Option<u32> {
        let seat = self.seats().next_to_check(2).find(|seat| seat.owner() == Some(dead))?;
        if !seat.take_over(dead, evictor) {
            return None;
        }
        let slot = seat.give_up_slot();
        self.seats().leave(seat);
        slot
    }

    fn total(&self) -> u32 {
        // SAFETY: the other threads have ended.
        self.counters.iter().map(|count| count.with(|count| unsafe { *count })).sum()
    }
}

fn spawn<T: 'static>(table: &Arc<Table>, body: fn(&Table) -> T) -> thread::JoinHandle<T> {
    let table = table.clone();
    thread::spawn(move || body(&table))
}

#[test]
fn a_seat_has_one_owner_and_keeps_every_count() {
    model(3, || {
        let table = Arc::new(Table::default());
        let other = spawn(&table, |table| u32::from(table.live(1)) + u32::from(table.live(2)));
        let lives = u32::from(table.live(3)) + other.join().unwrap();
        assert_eq!(table.total(), lives);
        assert!(lives >= 2);
        assert_eq!(table.seats().taken(), 0);
    });
}

#[test]
fn the_slot_of_a_dead_owner_comes_back_once() {
    model(3, || {
        let table = Arc::new(Table::default());
        let index = table.take(9).unwrap();
        table.seats[index].hold_slot(7);
        let other = spawn(&table, |table| table.evict(9, 1));
        let own = table.evict(9, 2);
        // The late evictor must not take the seat, or the slot, of its next owner.
        let index = table.take(2).unwrap();
        table.seats[index].hold_slot(8);
        let freed = [own, other.join().unwrap()];
        assert!(freed == [Some(7), None] || freed == [None, Some(7)], "{freed:?}");
        assert_eq!(table.seats[index].owner(), Some(2));
        assert_eq!(table.seats[index].give_up_slot(), Some(8));
    });
}
