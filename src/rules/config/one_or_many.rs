//! A field that takes one value or a list.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::rules::{Key, RulesError};

/// One value or a list, as in a rules file. A [`Rule`](crate::rules::Rule)'s setters make it from
/// a value, an array or a vector.
///
/// ```
/// use millpond::{Quota, rules::Rule};
///
/// let writes = Rule::new("writes", Quota::per_minute(30)).path("/posts").method(["POST", "PUT"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OneOrMany<T>(pub(super) Vec<T>);

impl<T, U: Into<T>, const N: usize> From<[U; N]> for OneOrMany<T> {
    fn from(items: [U; N]) -> Self {
        Self::of(items)
    }
}

impl<T, U: Into<T>> From<Vec<U>> for OneOrMany<T> {
    fn from(items: Vec<U>) -> Self {
        Self::of(items)
    }
}

macro_rules! from_one {
    ($($one:ty => $item:ty),*) => {$(
        impl From<$one> for OneOrMany<$item> {
            fn from(only: $one) -> Self {
                Self::of([only])
            }
        }
    )*};
}
from_one!(&str => String, &String => String, String => String, Key => Key);

/// Reads a list that may be written as one value, for `#[serde(deserialize_with)]`.
pub(super) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    OneOrMany::deserialize(from).map(|list| list.0)
}

impl<T> OneOrMany<T> {
    pub(super) fn of(items: impl IntoIterator<Item = impl Into<T>>) -> Self {
        Self(items.into_iter().map(Into::into).collect())
    }
}

/// Reads each item of `field`, and says where an error is.
pub(crate) fn read_items<T, U>(
    field: &str,
    items: &[T],
    mut read: impl FnMut(&T) -> Result<U, RulesError>,
) -> Result<Vec<U>, RulesError> {
    let each = |(index, item)| read(item).map_err(|error| error.in_field(field).in_item(index));
    items.iter().enumerate().map(each).collect()
}

/// Reads a field that narrows a rule to one of its items, if it is there.
pub(crate) fn alternatives<T, U>(
    field: &str,
    list: &Option<OneOrMany<T>>,
    read: fn(&T) -> Result<U, RulesError>,
) -> Result<Option<Vec<U>>, RulesError> {
    if list.as_ref().is_some_and(|list| list.is_empty()) {
        let message = "an empty list matches nothing: expected a value, or the field left out";
        return Err(RulesError::new(message).in_field(field));
    }
    list.as_ref().map(|list| read_items(field, list, read)).transpose()
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// A binary format cannot tell one value from a list, so there it is always a list.
impl<T: Serialize> Serialize for OneOrMany<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] if to.is_human_readable() => only.serialize(to),
            items => items.serialize(to),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            from.deserialize_any(OneOrManyVisitor(PhantomData)).map(Self)
        } else {
            Vec::deserialize(from).map(Self)
        }
    }
}

struct OneOrManyVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrManyVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value or a list")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(text.into_deserializer())?])
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }
}
