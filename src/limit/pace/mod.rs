//! Streams, readers and writers that own a limiter and wait for it.

mod io;
mod stream;

pub use io::{PacedReader, PacedWriter};
pub use stream::PacedStream;
