//! Rules by path, so that a request's cost does not grow with the rules that it does not match.

use std::collections::HashMap;

use super::path::{Path, Pattern};
use crate::DefaultHashBuilder;

/// A tree of path segments, whose nodes hold the indexes of rules.
#[derive(Default)]
pub(super) struct Routes {
    /// Only the rules' author adds keys, so the fast hash is safe.
    children: HashMap<Box<[u8]>, Routes, DefaultHashBuilder>,
    exactly_here: Vec<usize>,
    here_and_below: Vec<usize>,
}

/// Where in a path each segment stands, in order.
type Positions<'a> = HashMap<&'a [u8], Vec<usize>>;

impl Routes {
    pub(super) fn insert(&mut self, pattern: &Pattern<'_>, rule: usize) {
        let node = pattern
            .path
            .segments()
            .fold(self, |node, segment| node.children.entry(segment.into()).or_default());
        if pattern.is_prefix { &mut node.here_and_below } else { &mut node.exactly_here }
            .push(rule);
    }

    /// Gives `found` every rule whose pattern covers the target, once.
    #[inline(always)]
    pub(super) fn find(&self, target: &str, found: &mut impl FnMut(&[usize])) {
        found(&self.here_and_below);
        if !self.children.is_empty() || !self.exactly_here.is_empty() {
            self.descend(target, found);
        }
    }

    fn descend(&self, target: &str, found: &mut impl FnMut(&[usize])) {
        let path = Path::new(target);
        if path.is_ambiguous {
            return self.find_every_reading(&path, found);
        }
        let mut node = self;
        for segment in path.segments() {
            let Some(child) = node.children.get(segment) else { return };
            node = child;
            found(&node.here_and_below);
        }
        found(&node.exactly_here);
    }

    /// However a server reads the path, it ends up with some of its segments, in order.
    #[cold]
    fn find_every_reading(&self, path: &Path<'_>, found: &mut impl FnMut(&[usize])) {
        let mut positions = Positions::new();
        for (position, segment) in path.segments().enumerate() {
            positions.entry(segment).or_default().push(position);
        }
        let mut reached = vec![(self, 0)];
        while let Some((node, from)) = reached.pop() {
            found(&node.exactly_here);
            for (segment, child) in &node.children {
                let all = positions.get(&**segment).map_or(&[][..], Vec::as_slice);
                if let Some(next) = all.get(all.partition_point(|&position| position < from)) {
                    found(&child.here_and_below);
                    reached.push((child, next + 1));
                }
            }
        }
    }
}
