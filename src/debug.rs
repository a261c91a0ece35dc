//! `Debug` for types that show only a few fields, as the rest is internal or may be secret.

/// Implements `Debug` for a type, whose parameters go in brackets before it.
macro_rules! debug_fields {
    ($([$($generics:tt)*])? $name:ident $(<$($parameter:tt),*>)?
        $(, |$this:ident| { $($field:ident: $value:expr),* $(,)? })?) => {
        impl$(<$($generics)*>)? std::fmt::Debug for $name$(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let shown = &mut f.debug_struct(stringify!($name));
                $(let $this = self; $(shown.field(stringify!($field), &$value);)*)?
                shown.finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use debug_fields;
