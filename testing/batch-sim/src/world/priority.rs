//! Dedicated and spot, and values that exist once for each.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Dedicated,
    Spot,
}

impl Priority {
    pub const BOTH: [Self; 2] = [Self::Dedicated, Self::Spot];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerPriority<T> {
    pub dedicated: T,
    pub spot: T,
}

impl<T> Index<Priority> for PerPriority<T> {
    type Output = T;

    fn index(&self, priority: Priority) -> &T {
        match priority {
            Priority::Dedicated => &self.dedicated,
            Priority::Spot => &self.spot,
        }
    }
}

impl<T> IndexMut<Priority> for PerPriority<T> {
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        match priority {
            Priority::Dedicated => &mut self.dedicated,
            Priority::Spot => &mut self.spot,
        }
    }
}
