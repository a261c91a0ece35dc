//! Looking at neighbouring nodes by their numbers, whether or not they are in the table.
#![allow(unsafe_code)]

use super::arena::Arena;
use super::column::{INDEX, INDEX_BITS};
use super::concurrent::Table;
use super::node::{Header, Number};
use crate::reclaim::HazardPointer;
use crate::sync::AtomicU64;

/// A range is up to 64 nodes with consecutive numbers, in one chunk.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    /// The page is below [`PAGES`](super::PAGES).
    pub(crate) page: usize,
    pub(crate) index: usize,
}

/// This keeps a range's chunk from being freed, once that is seen to have words (C2).
pub(crate) struct HeldRange<'t, T, H> {
    arena: &'t Arena<T, H>,
    first: Number,
    _hazard: HazardPointer<'t>,
}

const fn range_len<T, H>() -> u32 {
    if Arena::<T, H>::NODES_PER_CHUNK < 64 { Arena::<T, H>::NODES_PER_CHUNK } else { 64 }
}

impl<T, H: Header<T>> Table<T, H> {
    pub(crate) fn range_of(&self, number: Number) -> Range {
        let index = (number.bits() & INDEX) / range_len::<T, H>();
        Range { page: Arena::<T, H>::position(number.bits()).page, index: index as usize }
    }

    pub(crate) fn ranges_in(&self, page: usize) -> usize {
        let first = Arena::<T, H>::position((page as u32) << INDEX_BITS);
        (first.nodes_in_page() / range_len::<T, H>()) as usize
    }

    pub(crate) fn hold(&self, Range { page, index }: Range) -> HeldRange<'_, T, H> {
        assert!(index < self.ranges_in(page));
        let bits = (page as u32) << INDEX_BITS | (index as u32 * range_len::<T, H>());
        let first = Number::from_bits(bits).expect("the page is one of the table's");
        let hazard = self.index.hazards().inner_pointer();
        hazard.protect_node(bits);
        HeldRange { arena: &self.arena, first, _hazard: hazard }
    }
}

impl<T, H> HeldRange<'_, T, H> {
    /// Gives each node's number, header and two of its spare words. There are none if the chunk has
    /// neither word.
    pub(crate) fn nodes(
        &self,
        words: [usize; 2],
    ) -> impl Iterator<Item = (Number, &H, [Option<&AtomicU64>; 2])> {
        let firsts = words.map(|index| self.arena.word(self.first, index, false));
        let node = (firsts != [None; 2]).then(|| self.arena.node_address(self.first));
        node.into_iter().flat_map(move |node| {
            (0..range_len::<T, H>()).map(move |step| {
                let number = Number::from_bits(self.first.bits() + step).expect("it is in a chunk");
                // SAFETY: the chunk had words under the hazard, so by C2 it stays. A range lies
                // within it, and by T3 a header is valid in any state.
                unsafe {
                    let words = firsts.map(|first| first.map(|it| it.add(step as usize).as_ref()));
                    (number, &(*node.add(step as usize)).header, words)
                }
            })
        })
    }
}
