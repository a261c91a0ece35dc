//! The safe API under keys and values that misbehave. These tests are also run under
//! AddressSanitizer, which sees what they cannot.

mod layouts;
mod misbehaviour;
mod spy;
mod subject;
mod thread_exit;
