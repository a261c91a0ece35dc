//! Rules by path, so that a request's cost does not grow with the rules that it does not match.

use std::collections::HashMap;

use super::path::{Path, stem};
use super::pattern::{Pattern, SegmentPattern};
use crate::DefaultHashBuilder;

/// A route is one of a rule's paths.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) rule: usize,
    pub(super) pattern: usize,
}

/// Only the rules' author adds keys, so the fast hash is safe.
type Children = HashMap<Box<[u8]>, Routes, DefaultHashBuilder>;

/// This says where in a path each segment stands, in order.
type SegmentIndexes<'a> = HashMap<&'a [u8], Vec<usize>>;

/// Routes form a tree of path segments.
#[derive(Default)]
pub(super) struct Routes {
    here_and_below: Vec<Route>,
    exactly_here: Vec<Route>,
    literals: Children,
    stems: Children,
    named: Option<Box<Routes>>,
    /// This is set if any route needs a look at the rest of the path.
    reads_path: bool,
}

impl Routes {
    pub(super) fn insert(&mut self, pattern: &Pattern, route: Route) {
        let node = pattern.segments.iter().fold(self, |node, segment| {
            node.reads_path = true;
            match segment {
                SegmentPattern::Literal(text) => node.literals.entry(text[..].into()).or_default(),
                SegmentPattern::Stem(text) => node.stems.entry(text[..].into()).or_default(),
                SegmentPattern::Named(_) => node.named.get_or_insert_default(),
            }
        });
        node.reads_path |= !pattern.is_prefix;
        if pattern.is_prefix { &mut node.here_and_below } else { &mut node.exactly_here }
            .push(route);
    }

    /// Gives `found` every route that covers some reading of the target, perhaps more than once.
    #[inline(always)]
    pub(super) fn find<'a>(
        &self,
        target: impl FnOnce() -> &'a str,
        found: &mut impl FnMut(&[Route]),
    ) {
        found(&self.here_and_below);
        if self.reads_path {
            self.find_below(target(), found);
        }
    }

    fn find_below(&self, target: &str, found: &mut impl FnMut(&[Route])) {
        fn segments(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
            text.split(|&byte| byte == b'/').filter(|segment| !segment.is_empty())
        }
        if Path::is_plain(target.as_bytes()) {
            return self.descend(segments(target.as_bytes()), found);
        }
        let path = Path::new(target);
        if let Some(text) = path.lower_case() {
            self.descend(segments(&text), found);
        } else if path.is_ambiguous() {
            self.find_among(&path.reduced(), found);
        } else {
            for reading in path.readings() {
                self.descend(reading.iter().map(Vec::as_slice), found);
            }
        }
    }

    fn descend<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a [u8]> + Clone,
        found: &mut impl FnMut(&[Route]),
    ) {
        let mut node = self;
        while node.reads_path {
            let Some(segment) = segments.next() else { return found(&node.exactly_here) };
            let by_stem = if node.stems.is_empty() { None } else { node.stems.get(stem(segment)) };
            for branch in [by_stem, node.named.as_deref()].into_iter().flatten() {
                found(&branch.here_and_below);
                branch.descend(segments.clone(), found);
            }
            let Some(child) = node.literals.get(segment) else { return };
            node = child;
            found(&node.here_and_below);
        }
    }

    /// However a server reads an ambiguous path, it ends up with some of its segments, in order. A
    /// `{name}` may stand for one that was dropped here.
    #[cold]
    fn find_among(&self, segments: &[Vec<u8>], found: &mut impl FnMut(&[Route])) {
        let (mut literals, mut stems) = (SegmentIndexes::new(), SegmentIndexes::new());
        for (position, segment) in segments.iter().enumerate() {
            literals.entry(segment).or_default().push(position);
            stems.entry(stem(segment)).or_default().push(position);
        }
        let mut reached = vec![(self, 0)];
        while let Some((node, from)) = reached.pop() {
            found(&node.exactly_here);
            let next = |(child, all): (_, &[usize])| {
                Some((child, all.get(all.partition_point(|&position| position < from))? + 1))
            };
            let children = shared(&node.literals, &literals).into_iter();
            let children = children.chain(shared(&node.stems, &stems)).filter_map(next);
            for (child, from) in children.chain(node.named.as_deref().map(|child| (child, from))) {
                found(&child.here_and_below);
                reached.push((child, from));
            }
        }
    }
}

/// Gives the children that the path names, found from whichever side is smaller.
fn shared<'a>(
    children: &'a Children,
    path: &'a SegmentIndexes<'_>,
) -> Vec<(&'a Routes, &'a [usize])> {
    let both = |name: &[u8]| Some((children.get(name)?, path.get(name)?.as_slice()));
    if children.len() < path.len() {
        children.keys().filter_map(|name| both(name)).collect()
    } else {
        path.keys().filter_map(|name| both(name)).collect()
    }
}
