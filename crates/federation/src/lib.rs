//! Links to other brokers: federation, shovels and MQTT bridges.
//!
//! A link has two *ends*, each of which takes the core's commands, whether it is this broker or
//! another. One mechanism keeps them open and carries messages between them. What the features differ
//! in is a *course*: what to declare, when to consume, and how to address a message anew.

mod address;
mod bridge;
mod end;
mod federation;
mod fields;
mod link;
mod plan;
mod revision;
mod shovel;
mod status;
mod supervisor;
mod work;

pub use fields::Invalid;
pub use plan::{COMPONENTS, LinkId, LinkKind, SHOVEL, check};
pub use shovel::shovel_without_logins;
pub use status::{Endpoint, LinkFigures, LinkState, LinkView};
pub use supervisor::Links;
