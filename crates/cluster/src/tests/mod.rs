mod clients;
mod faults;
mod ledger;
mod storage;
mod world;

use warren_store::{NodeFolder, Options, SimulatedVolume};

fn folder_on(volume: SimulatedVolume) -> NodeFolder {
    let options = Options { encodings: warren_core::ENCODINGS.to_vec(), free_bytes_min: Some(0) };
    NodeFolder::simulated(volume, options).unwrap()
}
