//! Code on which clippy must say the same with the attribute and without.

use std::cmp::Ordering;

#[derive(PartialEq, Eq, Copy)]
pub struct Version(u8);

#[cfg_attr(feature = "record", fdr_writer::instrument)]
mod marked {
    use super::{Ordering, Version};

    impl Ord for Version {
        fn cmp(&self, other: &Self) -> Ordering {
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for Version {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    impl Clone for Version {
        fn clone(&self) -> Self {
            *self
        }
    }

    impl Version {
        pub async fn awaits_nothing(&self, bytes: &Vec<u8>) -> usize {
            let len = bytes.len();
            len
        }

        pub fn returns(self) -> u8 {
            return self.0;
        }
    }
}
