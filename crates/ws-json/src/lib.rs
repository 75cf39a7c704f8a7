//! Warren's own protocol for browsers: one JSON object in each WebSocket message.

mod mapping;
mod request;
mod response;
mod session;

#[cfg(test)]
mod tests;

pub use session::JsonSession;

/// The forms in which its messages' properties arrive, and are stored.
pub static ENCODINGS: [&warren_core::Encoding; 1] = [&mapping::JSON];
