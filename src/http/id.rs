//! What the layer's closures may give as a user, a tier or a key.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderValue;

use super::head::RequestHead;

/// Text, bytes, an integer or an address, either owned or borrowed from the request. An integer or
/// an address is the same as its text, so the user `42` is `user:42` in `exempt`.
///
/// ```
/// use millpond::http::RateLimitLayer;
/// use millpond::rules::{RuleLimiter, RuleSet};
///
/// #[derive(Clone)]
/// struct Account { id: u64, plan: String }
///
/// let layer = RateLimitLayer::new(RuleLimiter::new(RuleSet::new())?)
///     .user(|request| Some(request.extensions().get::<Account>()?.id))
///     .tier(|request| Some(&request.extensions().get::<Account>()?.plan))
///     .value("region", |request| request.headers().get("x-region"));
/// # Ok::<(), millpond::rules::RulesError>(())
/// ```
pub trait Id {
    /// This type as it is when it borrows for `'a`. For an owned type, that is `Self`.
    type Borrowing<'a>: Id;

    /// Lends the bytes that tell it apart.
    fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T;
}

macro_rules! ids {
    ($($kind:ty),* as $borrowing:ty, |$id:ident| $bytes:expr) => {$(
        impl Id for $kind {
            type Borrowing<'a> = $borrowing;

            fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
                let $id = self;
                read($bytes)
            }
        }
    )*};
}
ids!(String, Box<str>, Arc<str>, HeaderValue as Self, |id| id.as_bytes());
ids!(Vec<u8>, Box<[u8]>, Arc<[u8]> as Self, |id| id);
ids!(u8, u16, u32, u64, u128, usize as Self, |id| itoa::Buffer::new().format(*id).as_bytes());
ids!(i8, i16, i32, i64, i128, isize as Self, |id| itoa::Buffer::new().format(*id).as_bytes());
ids!(IpAddr as Self, |id| id.to_canonical().to_string().as_bytes());
ids!(str as &'a str, |id| id.as_bytes());
ids!([u8] as &'a [u8], |id| id);
ids!(Cow<'_, str> as Cow<'a, str>, |id| id.as_bytes());

impl<const N: usize> Id for [u8; N] {
    type Borrowing<'a> = Self;

    fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(self)
    }
}

impl<I: Id + ?Sized + 'static> Id for &I {
    type Borrowing<'a> = &'a I;

    fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        (**self).with_bytes(read)
    }
}

// A closure's result may borrow from its argument only if the bound says so, and one bound has to
// serve borrowed and owned results alike. So the bound names the result as `IdOf<'a, K, D>`, which
// is `K::Borrowing<'a>`, and the compiler has to work `K` out from the closure's body:
//
// 1. `D` is always `()`, but `Inferred` tells that only once the closure has been read. Until then
//    the result stays as it is written, with its `'a`.
// 2. Then `Lend` equates it with what the body gives, and `MadeStatic` finds `K` from that.
//
// The traits are public only so that the layer's bounds may name them.

/// The [`Id`] that a closure gives for a request that lives for `'a`.
pub(super) type IdOf<'a, K, D> = <D as Lend<'a, K>>::Id;

pub trait Lend<'a, K> {
    type Id: Id;
}

impl<'a, K: Id> Lend<'a, K> for ()
where
    (): MadeStatic<K::Borrowing<'a>, K>,
{
    type Id = <() as MadeStatic<K::Borrowing<'a>, K>>::Id;
}

/// Holds if `I`, with its lifetime made static, is `K`.
pub trait MadeStatic<I, K> {
    type Id: Id;
}

impl<I: Id<Borrowing<'static> = K>, K> MadeStatic<I, K> for () {
    type Id = I;
}

/// It must come before the `Fn` among a closure's bounds.
pub trait Inferred<D>: Send + Sync + 'static {}

impl<F: Send + Sync + 'static> Inferred<()> for F {}

pub(super) type Callback<T> = Arc<dyn Fn(&RequestHead<'_>) -> Option<T> + Send + Sync>;

/// Calls `id`, and makes what rules need from its bytes.
pub(super) fn reading<K, D: for<'a> Lend<'a, K>, T: 'static>(
    id: impl Inferred<D> + for<'a> Fn(&RequestHead<'a>) -> Option<IdOf<'a, K, D>>,
    make: fn(&[u8]) -> Option<T>,
) -> Callback<T> {
    Arc::new(move |head| id(head)?.with_bytes(make))
}
