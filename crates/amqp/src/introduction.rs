//! What the broker says of itself at the start of a connection, at either end.

use warren_core::{Table, Value};

use crate::codec::table::encode_table;

pub(crate) fn own_properties(capabilities: &[&str], mut more: Table) -> Vec<u8> {
    let capabilities = capabilities.iter().map(|&name| (name, Value::Bool(true))).collect();
    more.push("capabilities", Value::Table(capabilities));
    more.push("platform", "Rust");
    more.push("product", "Warren");
    more.push("version", env!("CARGO_PKG_VERSION"));
    encode_table(&more)
}
