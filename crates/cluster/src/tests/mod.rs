mod clients;
mod faults;
mod ledger;
mod storage;
mod world;

use warren_core::{Encoding, Properties};
use warren_store::{NodeFolder, Options, SimulatedVolume};

static PLAIN: Encoding =
    Encoding { name: "plain", decode: |_, _| Properties::default(), encode: |_| vec![] };

fn folder_on(volume: SimulatedVolume) -> NodeFolder {
    let options = Options { encodings: vec![&PLAIN], free_bytes_min: Some(0) };
    NodeFolder::simulated(volume, options).unwrap()
}
