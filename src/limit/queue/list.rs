//! Tickets in order of arrival, as an immutable value.
//!
//! It is a binary trie on the tickets' numbers, with no chains of only children. An edit copies one
//! path and shares the rest, so a ticket that leaves from anywhere is gone in logarithmic time.

use std::sync::Arc;

use super::ticket::Ticket;

#[derive(Clone, Default)]
pub(crate) enum WaitList {
    #[default]
    Empty,
    Leaf(Arc<Ticket>),
    Fork(Arc<Fork>),
}

/// The numbers in a fork agree above `bit`, and that bit picks the side. Neither side is empty.
pub(crate) struct Fork {
    bit: u64,
    sides: [WaitList; 2],
    summary: TicketSummary,
}

/// A summary describes a run of consecutive tickets, so that no call has to visit them all.
#[derive(Clone, Copy, Default)]
pub(crate) struct TicketSummary {
    pub(crate) first_number: u64,
    pub(crate) last_number: u64,
    /// This sum saturates.
    pub(crate) cost: u64,
    pub(crate) largest_cost: u64,
    pub(crate) earliest_deadline: u64,
    /// This many of the tickets count against `max_waiters`.
    pub(crate) counted: usize,
}

impl WaitList {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    pub(crate) fn first(&self) -> Option<&Arc<Ticket>> {
        self.nearest(0)
    }

    pub(crate) fn last(&self) -> Option<&Arc<Ticket>> {
        self.nearest(u64::MAX)
    }

    pub(crate) fn contains(&self, ticket: &Ticket) -> bool {
        self.nearest(ticket.number).is_some_and(|nearest| nearest.number == ticket.number)
    }

    pub(crate) fn summary(&self) -> TicketSummary {
        match self {
            Self::Empty => TicketSummary::default(),
            Self::Leaf(ticket) => TicketSummary {
                first_number: ticket.number,
                last_number: ticket.number,
                cost: ticket.cost,
                largest_cost: ticket.cost,
                earliest_deadline: ticket.deadline,
                counted: ticket.is_counted.into(),
            },
            Self::Fork(fork) => fork.summary,
        }
    }

    /// Sums the costs of the tickets whose numbers are below this one.
    pub(crate) fn cost_before(&self, number: u64) -> u64 {
        match (self, self.summary()) {
            (_, all) if all.last_number < number => all.cost,
            (Self::Fork(fork), all) if all.first_number < number => {
                let [low, high] = &fork.sides;
                low.cost_before(number).saturating_add(high.cost_before(number))
            }
            _ => 0,
        }
    }

    /// Lists in order the tickets that pass the test. A run that fails it is skipped whole, so every
    /// run must pass if one of its tickets does.
    pub(crate) fn select(
        &self,
        test: impl Fn(TicketSummary) -> bool,
    ) -> impl Iterator<Item = &Ticket> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    list @ Self::Leaf(ticket) if test(list.summary()) => return Some(&**ticket),
                    Self::Fork(fork) if test(fork.summary) => stack.extend(fork.sides.iter().rev()),
                    _ => {}
                }
            }
        })
    }

    pub(super) fn with(&self, ticket: &Arc<Ticket>) -> Self {
        self.replacing(ticket.number, Self::Leaf(Arc::clone(ticket)))
    }

    pub(super) fn without(&self, ticket: &Ticket) -> Self {
        if self.contains(ticket) {
            self.replacing(ticket.number, Self::Empty)
        } else {
            self.clone()
        }
    }

    /// Finds the ticket that the number's bits lead to.
    fn nearest(&self, number: u64) -> Option<&Arc<Ticket>> {
        match self {
            Self::Empty => None,
            Self::Leaf(ticket) => Some(ticket),
            Self::Fork(fork) => fork.sides[usize::from(number & fork.bit != 0)].nearest(number),
        }
    }

    /// Makes a list with `leaf` in the place of this number.
    fn replacing(&self, number: u64, leaf: Self) -> Self {
        match self {
            Self::Fork(fork) if (number ^ fork.summary.first_number) / 2 < fork.bit => {
                match &fork.sides {
                    [low, high] if number & fork.bit == 0 => {
                        Self::join(low.replacing(number, leaf), high.clone())
                    }
                    [low, high] => Self::join(low.clone(), high.replacing(number, leaf)),
                }
            }
            Self::Leaf(ticket) if ticket.number == number => leaf,
            _ if number < self.summary().first_number => Self::join(leaf, self.clone()),
            _ => Self::join(self.clone(), leaf),
        }
    }

    /// Every number in `low` is below those in `high`, by a bit in which neither list forks.
    fn join(low: Self, high: Self) -> Self {
        if low.is_empty() || high.is_empty() {
            return if low.is_empty() { high } else { low };
        }
        let (earlier, later) = (low.summary(), high.summary());
        let summary = TicketSummary {
            first_number: earlier.first_number,
            last_number: later.last_number,
            cost: earlier.cost.saturating_add(later.cost),
            largest_cost: earlier.largest_cost.max(later.largest_cost),
            earliest_deadline: earlier.earliest_deadline.min(later.earliest_deadline),
            counted: earlier.counted + later.counted,
        };
        let bit = 1 << (summary.first_number ^ summary.last_number).ilog2();
        Self::Fork(Arc::new(Fork { bit, sides: [low, high], summary }))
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
                (ticket.is_counted, ticket.deadline) = (random.bool(), random.u64(..99));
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
            let selected = list.select(|run| run.largest_cost > 6 || run.earliest_deadline < 9);
            let expected = model.values().filter(|it| it.cost > 6 || it.deadline < 9);
            assert!(selected.map(|it| it.number).eq(expected.map(|it| it.number)));
            assert_eq!(list.first().map(number), model.keys().next().copied());
            assert_eq!(list.last().map(number), model.keys().next_back().copied());
            assert_eq!(list.contains(probe), model.contains_key(&probe.number));
            assert_eq!(list.summary().counted, model.values().filter(|it| it.is_counted).count());
            let cost_below = |end| model.range(..end).map(|(_, ticket)| ticket.cost).sum::<u64>();
            assert_eq!(list.cost_before(probe.number), cost_below(probe.number));
            assert_eq!(list.summary().cost, cost_below(u64::MAX));
        }
    }
}
