//! `warren health`, for a container that has no other HTTP client.

use crate::failure::{Failure, Result};
use crate::remote::{AddressFlags, Api, Remote};
use crate::terminal::print_bytes;

#[derive(clap::Args)]
pub(super) struct Health {
    /// Also fail while a node of a cluster cannot serve clients
    #[arg(long)]
    ready: bool,
    #[command(flatten)]
    address: AddressFlags,
}

/// Every failure has the exit code 1, which is all that Docker takes for one.
pub(super) fn run(Health { ready, address }: Health) -> Result {
    let api = Api::new(Remote::at(address)?)?;
    let answer = api.outside_api(if ready { "ready" } else { "health" }).get();
    answer.map_err(|failure| Failure::other(failure.text))?;
    print_bytes(b"ok\n")
}
