//! Tickets in order of arrival, as an immutable value.
//!
//! It is a binary trie on the tickets' numbers, with no chains of only children. An edit copies one
//! path and shares the rest, so a ticket that leaves from anywhere is gone in logarithmic time.

use std::sync::Arc;

use super::ticket::Ticket;

#[derive(Clone, Default)]
pub(crate) struct WaitList(Option<Subtree>);

#[derive(Clone)]
enum Subtree {
    Leaf(Arc<Ticket>),
    Fork(Arc<Fork>),
}

/// The numbers below agree above `bit`, and that bit picks the side.
struct Fork {
    bit: u64,
    sides: [Subtree; 2],
    totals: Totals,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    lowest: u64,
    cost: u64,
    counted: usize,
}

impl WaitList {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn first(&self) -> Option<&Arc<Ticket>> {
        self.0.as_ref().map(|root| root.nearest(0))
    }

    pub(crate) fn last(&self) -> Option<&Arc<Ticket>> {
        self.0.as_ref().map(|root| root.nearest(u64::MAX))
    }

    pub(crate) fn contains(&self, ticket: &Ticket) -> bool {
        self.0.as_ref().is_some_and(|root| root.nearest(ticket.number).number == ticket.number)
    }

    /// How many tickets count against `max_waiters`.
    pub(crate) fn counted(&self) -> usize {
        self.0.as_ref().map_or(0, |root| root.totals().counted)
    }

    /// The cost of all the tickets. It saturates.
    pub(crate) fn cost(&self) -> u64 {
        self.0.as_ref().map_or(0, |root| root.totals().cost)
    }

    /// The cost of those that came before the ticket, whether or not that is in the list.
    pub(crate) fn cost_before(&self, ticket: &Ticket) -> u64 {
        self.0.as_ref().map_or(0, |root| root.cost_before(ticket.number))
    }

    pub(crate) fn with(&self, ticket: &Arc<Ticket>) -> Self {
        let leaf = || Subtree::Leaf(Arc::clone(ticket));
        Self(Some(self.0.as_ref().map_or_else(leaf, |root| root.with(leaf()))))
    }

    pub(crate) fn without(&self, ticket: &Ticket) -> Self {
        Self(self.0.as_ref().and_then(|root| root.without(ticket.number)))
    }

    /// The tickets, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Ticket>> {
        let mut stack = Vec::from_iter(&self.0);
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    Subtree::Leaf(ticket) => return Some(ticket),
                    Subtree::Fork(fork) => stack.extend(fork.sides.iter().rev()),
                }
            }
        })
    }
}

impl Fork {
    fn spans(&self, number: u64) -> bool {
        (number ^ self.totals.lowest) / 2 < self.bit
    }

    /// The side that the number's bit picks, and the other.
    fn split(&self, number: u64) -> (&Subtree, &Subtree) {
        let [low, high] = &self.sides;
        if number & self.bit == 0 { (low, high) } else { (high, low) }
    }
}

impl Subtree {
    /// Neither may span a number of the other.
    fn fork(one: Self, other: Self) -> Self {
        let mut sides = [one, other];
        sides.sort_unstable_by_key(|side| side.totals().lowest);
        let [low, high] = sides.each_ref().map(Self::totals);
        let totals = Totals {
            lowest: low.lowest,
            cost: low.cost.saturating_add(high.cost),
            counted: low.counted + high.counted,
        };
        Self::Fork(Arc::new(Fork { bit: 1 << (low.lowest ^ high.lowest).ilog2(), sides, totals }))
    }

    fn totals(&self) -> Totals {
        match self {
            Self::Leaf(ticket) => Totals {
                lowest: ticket.number,
                cost: ticket.cost,
                counted: ticket.is_counted.into(),
            },
            Self::Fork(fork) => fork.totals,
        }
    }

    /// The ticket that the number's bits lead to.
    fn nearest(&self, number: u64) -> &Arc<Ticket> {
        match self {
            Self::Leaf(ticket) => ticket,
            Self::Fork(fork) => fork.split(number).0.nearest(number),
        }
    }

    fn cost_before(&self, number: u64) -> u64 {
        match self {
            Self::Fork(fork) if fork.spans(number) => {
                let [low, high] = &fork.sides;
                low.cost_before(number).saturating_add(high.cost_before(number))
            }
            _ if self.totals().lowest < number => self.totals().cost,
            _ => 0,
        }
    }

    fn with(&self, leaf: Self) -> Self {
        let number = leaf.totals().lowest;
        match self {
            Self::Fork(fork) if fork.spans(number) => {
                let (side, other) = fork.split(number);
                Self::fork(side.with(leaf), other.clone())
            }
            Self::Leaf(ticket) if ticket.number == number => leaf,
            _ => Self::fork(self.clone(), leaf),
        }
    }

    fn without(&self, number: u64) -> Option<Self> {
        match self {
            Self::Fork(fork) if fork.spans(number) => {
                let (side, other) = fork.split(number);
                Some(match side.without(number) {
                    Some(side) => Self::fork(side, other.clone()),
                    None => other.clone(),
                })
            }
            Self::Leaf(ticket) if ticket.number == number => None,
            _ => Some(self.clone()),
        }
    }
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let tickets: Vec<_> = (0..70)
            .map(|number| {
                let mut ticket = Ticket::new(3 * number, random.u64(..9));
                ticket.is_counted = random.bool();
                Arc::new(ticket)
            })
            .collect();
        let (mut list, mut model) = (WaitList::default(), BTreeMap::new());
        for step in 0..5000 {
            let [ticket, probe] = [(); 2].map(|()| random.choice(&tickets).unwrap());
            // The list fills and empties in turn.
            if random.u32(..10) < step / 500 % 2 * 9 {
                list = list.with(ticket);
                model.insert(ticket.number, ticket);
            } else {
                list = list.without(ticket);
                model.remove(&ticket.number);
            }
            let number = |ticket: &Arc<Ticket>| ticket.number;
            assert!(list.iter().map(number).eq(model.keys().copied()));
            assert_eq!(list.first().map(number), model.keys().next().copied());
            assert_eq!(list.last().map(number), model.keys().next_back().copied());
            assert_eq!(list.contains(probe), model.contains_key(&probe.number));
            assert_eq!(list.counted(), model.values().filter(|ticket| ticket.is_counted).count());
            let cost_below = |end| model.range(..end).map(|(_, ticket)| ticket.cost).sum::<u64>();
            assert_eq!(list.cost_before(probe), cost_below(probe.number));
            assert_eq!(list.cost(), cost_below(u64::MAX));
        }
    }
}
