//! Hazard pointers, by which running calls say what they are reading.
//!
//! Hazards are in words that belong to a structure, not to threads. A call claims one with the CAS
//! that publishes its hazard, and gives it back with a store. So an idle thread holds nothing.
//!
//! ```text
//!  63        62        61 ........ 32   31 ......... 0
//! | in use  | headers | array address | node number   |      all zero: free
//! ```
//!
//! Rules:
//! - **H1** A reader publishes a hazard, fences, and then checks that what it names is still
//!   reachable. Only then may it read that.
//! - **H2** A reclaimer makes something unreachable, fences, and then scans. Of the two fences one
//!   is first, so either the reader's check fails or the scan sees the hazard.
//! - **H3** A hazard never moves between words, since a scan could miss it in both.
#![allow(unsafe_code)]

use std::cell::Cell;

use crossbeam_utils::CachePadded;

use crate::sync::{
    Acquire, AtomicU64, LINE_BYTES, MODEL, OnceBox, Relaxed, Release, SeqCst, fence,
    fence_after_update, note_collision, parallelism, preferred_line,
};

const WORDS_PER_LINE: usize = if MODEL { 2 } else { 8 };

type Line = CachePadded<[AtomicU64; WORDS_PER_LINE]>;

/// A hazard says what one word protects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hazard(u64);

impl Hazard {
    const FREE: u64 = 0;
    const NODE: u64 = u32::MAX as u64;
    const ADDRESS: u64 = Self::HEADERS - 1 - Self::NODE;
    const HEADERS: u64 = 1 << 62;
    const NOTHING: Self = Self(1 << 63);

    #[inline]
    pub(crate) fn of_node(number: u32) -> Self {
        Self(number.into())
    }

    #[inline]
    fn with_node(self, number: u32) -> Self {
        Self(self.0 & !Self::NODE | u64::from(number))
    }

    /// Makes a hazard on an address. Only part of that fits, so another block with the same part is
    /// held back with it.
    #[inline]
    fn of_address(address: usize) -> Self {
        Self(Self::NOTHING.0 | (((address / LINE_BYTES) as u64) << u32::BITS) & Self::ADDRESS)
    }

    /// Returns the number of the protected node, or zero if there is none.
    #[inline]
    pub(crate) fn node(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn covers_address(self, address: usize) -> bool {
        (self.0 ^ Self::of_address(address).0) & Self::ADDRESS == 0
    }

    pub(crate) fn covers_headers(self) -> bool {
        self.0 & Self::HEADERS != 0
    }
}

pub(crate) struct Hazards {
    /// The number of lines is a power of two. Each running thread ends up with one to itself.
    lines: Box<[Line]>,
    spare: OnceBox<SpareWords>,
}

/// These words serve when very many calls are stalled. Each block is twice the size of the last.
struct SpareWords {
    words: Box<[AtomicU64]>,
    /// This counts the claims of these words. Each is counted between the taking and its fence.
    claims: AtomicU64,
    /// This was `claims` before a scan found every word free. Scans skip the block while the two
    /// are equal.
    claims_when_free: AtomicU64,
    next: OnceBox<SpareWords>,
}

impl Hazards {
    pub(crate) fn new() -> Self {
        let lines = if MODEL { 1 } else { (2 * parallelism()).clamp(8, 256) };
        Self { lines: (0..lines).map(|_| Line::default()).collect(), spare: OnceBox::default() }
    }

    /// Claims this thread's usual word, if that is free, and fences (H1).
    #[inline]
    pub(crate) fn try_claim(&self, hazard: Hazard) -> Option<HeldHazard<'_>> {
        // SAFETY: `new` makes at least one line and `lines` never changes, so the masked index is
        // in bounds.
        let word =
            &unsafe { self.lines.get_unchecked(preferred_line() & (self.lines.len() - 1)) }[0];
        take(word, hazard).then(|| HeldHazard(word))
    }

    /// Claims one of the other words in this thread's line, if it can.
    #[inline]
    fn claim_inner(&self, hazard: Hazard) -> HeldHazard<'_> {
        let line = &self.lines[preferred_line() & (self.lines.len() - 1)];
        match line[1..].iter().find(|word| word.load(Relaxed) == Hazard::FREE && take(word, hazard))
        {
            Some(word) => HeldHazard(word),
            None => self.claim_elsewhere(hazard),
        }
    }

    #[cold]
    #[inline(never)]
    fn claim_elsewhere(&self, hazard: Hazard) -> HeldHazard<'_> {
        let is_won = |word: &&AtomicU64| word.load(Relaxed) == Hazard::FREE && take(word, hazard);
        let (before, after) = self.lines.split_at(preferred_line() & (self.lines.len() - 1));
        note_collision();
        if let Some(word) = after.iter().chain(before).flat_map(|line| line.iter()).find(is_won) {
            return HeldHazard(word);
        }
        let (mut next, mut len) = (&self.spare, self.lines.len() * WORDS_PER_LINE);
        loop {
            let block = next.get_or_init(|| SpareWords {
                words: (0..len).map(|_| AtomicU64::default()).collect(),
                claims: AtomicU64::new(0),
                claims_when_free: AtomicU64::new(0),
                next: OnceBox::default(),
            });
            if let Some(word) = block.words.iter().find(is_won) {
                // Unmodelled (SeqCst): see `fence_after_update`.
                block.claims.fetch_add(1, SeqCst);
                fence_after_update();
                return HeldHazard(word);
            }
            (next, len) = (&block.next, 2 * len);
        }
    }

    /// Returns a pointer that claims a word when it first protects something.
    #[inline]
    pub(crate) fn pointer(&self) -> HazardPointer<'_> {
        let (claim, hazard) = (Cell::new(None), Cell::new(Hazard::NOTHING));
        HazardPointer { hazards: self, claim, hazard, is_inner: false }
    }

    /// Returns a pointer for a call that may hold the usual word already. Finding that taken would look
    /// like a collision with another thread, and send this one to another line.
    #[inline]
    pub(crate) fn inner_pointer(&self) -> HazardPointer<'_> {
        HazardPointer { is_inner: true, ..self.pointer() }
    }

    /// Fences, and then visits every hazard (H2).
    pub(crate) fn scan(&self, mut visit: impl FnMut(Hazard)) {
        fence(SeqCst);
        // Pairs with the stores that end a hazard, which follow the reader's last access.
        let mut is_used = |word: &AtomicU64| {
            let bits = word.load(Acquire);
            (bits != Hazard::FREE).then(|| visit(Hazard(bits))).is_some()
        };
        self.lines.iter().for_each(|line| line.iter().for_each(|word| _ = is_used(word)));
        for block in std::iter::successors(self.spare.get(), |block| block.next.get()) {
            // Unmodelled (acquire): a claim that is counted here is seen in its word, as the scan
            // below relies on. That takes three threads.
            let claims = block.claims.load(Acquire);
            // Unmodelled (acquire, release): a scan that skips the block follows one that saw its
            // hazards end. That takes three threads too.
            if claims != block.claims_when_free.load(Acquire)
                && block.words.iter().filter(|word| is_used(word)).count() == 0
            {
                block.claims_when_free.store(claims, Release);
            }
        }
    }

    pub(crate) fn any(&self, test: impl Fn(Hazard) -> bool) -> bool {
        let mut is_found = false;
        self.scan(|hazard| is_found |= test(hazard));
        is_found
    }
}

#[inline]
fn take(word: &AtomicU64, hazard: Hazard) -> bool {
    // Unmodelled (SeqCst): see `fence_after_update`.
    let is_won = word.compare_exchange(Hazard::FREE, hazard.0, SeqCst, Relaxed).is_ok();
    fence_after_update();
    is_won
}

/// This holds a claimed word, and ends its hazard when it is dropped.
pub(crate) struct HeldHazard<'a>(&'a AtomicU64);

impl Drop for HeldHazard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(Hazard::FREE, Release);
    }
}

/// A call publishes its hazards through this. Every `protect` method fences, and the caller then
/// checks (H1).
pub(crate) struct HazardPointer<'a> {
    hazards: &'a Hazards,
    claim: Cell<Option<HeldHazard<'a>>>,
    hazard: Cell<Hazard>,
    is_inner: bool,
}

impl<'a> HazardPointer<'a> {
    #[inline(always)]
    fn publish(&self, hazard: Hazard) {
        self.hazard.set(hazard);
        let claim = match self.claim.take() {
            Some(claim) => {
                // Unmodelled (SeqCst): see `fence_after_update`.
                claim.0.swap(hazard.0, SeqCst);
                fence_after_update();
                claim
            }
            None if self.is_inner => self.hazards.claim_inner(hazard),
            None => match self.hazards.try_claim(hazard) {
                Some(claim) => claim,
                None => self.hazards.claim_elsewhere(hazard),
            },
        };
        std::mem::forget(self.claim.replace(Some(claim)));
    }

    /// Protects the address, and ends whatever the pointer protected before.
    #[inline(always)]
    pub(crate) fn protect_address(&mut self, address: usize) {
        self.publish(Hazard::of_address(address));
    }

    /// Protects the node in place of any other. An address stays protected.
    #[inline(always)]
    pub(crate) fn protect_node(&self, number: u32) {
        self.publish(self.hazard.get().with_node(number));
    }

    /// Keeps every chunk of nodes allocated, though not any node from being reused.
    pub(crate) fn protect_headers(&self) {
        self.publish(Hazard(self.hazard.get().0 | Hazard::HEADERS));
    }

    pub(crate) fn release(&mut self) {
        *self = Self { is_inner: self.is_inner, ..self.hazards.pointer() };
    }

    /// Gives the claim, if the pointer protects anything.
    #[inline]
    pub(crate) fn into_claim(self) -> Option<HeldHazard<'a>> {
        self.claim.take()
    }

    /// Ends every hazard but the one on the node.
    #[inline]
    pub(crate) fn into_node_claim(self) -> HeldHazard<'a> {
        let claim = self.claim.take().expect("a node is protected");
        let hazard = Hazard::of_node(self.hazard.get().node());
        if hazard != self.hazard.get() {
            // Unmodelled (release): the array is read before it is freed, which loom checks only
            // for cells.
            claim.0.store(hazard.0, Release);
        }
        claim
    }

    #[inline]
    pub(super) fn is_of(&self, hazards: &Hazards) -> bool {
        std::ptr::eq(self.hazards, hazards)
    }
}
