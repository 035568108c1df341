//! Which changes to a list of `nodeConfigs` can be carried out, where Stockman picks the machine.
//!
//! A request that names addresses says which machines stay. Where no machine answers to an address
//! that cannot be honoured, so it is refused. A list without addresses only gives a number.

use serde_json::Value;

use super::{messages::NodeEntry, schema::part};
use crate::failure::{Cause, Result};

pub fn entries(message: &Value, path: &str) -> Vec<NodeEntry> {
    part(message, path)
}

fn addresses(message: &Value, path: &str) -> Vec<String> {
    entries(message, path).into_iter().filter_map(|entry| entry.node_ip).collect()
}

pub fn refuse_shrinking_by_address(shown: &Value, wanted: &Value, path: &str) -> Result<()> {
    let count = entries(wanted, path).len();
    if count >= entries(shown, path).len() || addresses(wanted, path).is_empty() {
        return Ok(());
    }
    let message = format!(
        "a nodeIp cannot choose the machine that goes here; to let Stockman choose, send a list of \
         {count} with no nodeIp in any entry, like [{{}}]"
    );
    Err(Cause::WrongState.at(path, message))
}

pub fn refuse_replacing_by_address(shown: &Value, wanted: &Value, path: &str) -> Result<()> {
    let staying = addresses(wanted, path);
    let removed = addresses(shown, path).into_iter().find(|address| !staying.contains(address));
    match removed {
        Some(address) if !staying.is_empty() => {
            let message = format!(
                "the Site chooses its machines' addresses, so taking out {address} would replace \
                 none; keep it, or send the list with no nodeIp in any entry"
            );
            Err(Cause::WrongState.at(path, message))
        }
        _ => Ok(()),
    }
}
