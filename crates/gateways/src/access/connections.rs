//! Counts each caller's connections, from the first request that shows whose a connection is.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// A listener puts this among the extensions of each request. It is held until the connection has
/// closed and its last request has ended.
#[derive(Clone)]
pub struct Connection(Arc<Mutex<Owner>>);

enum Owner {
    /// The listener bounds these itself, and learns of a claim when this place is dropped.
    Unknown {
        _place: Box<dyn Send>,
    },
    Known(Claim),
}

impl Connection {
    pub fn new(place_among_strangers: impl Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Owner::Unknown { _place: Box::new(place_among_strangers) })))
    }
}

/// How many each owner has. One that has none is not listed.
#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<BTreeMap<String, usize>>>);

struct Claim {
    owner: String,
    among: Connections,
}

impl Connections {
    /// Returns false if `owner` has its `most` already. Behind a proxy that sends several callers'
    /// requests over one connection, it counts for the latest.
    pub fn claim(&self, connection: &Connection, owner: String, most: usize) -> bool {
        let mut present = connection.0.lock();
        if matches!(&*present, Owner::Known(claim) if claim.owner == owner) {
            return true;
        }
        {
            let mut counts = self.0.lock();
            if counts.get(&owner).is_some_and(|count| *count >= most) {
                return false;
            }
            *counts.entry(owner.clone()).or_default() += 1;
        }
        *present = Owner::Known(Claim { owner, among: self.clone() });
        true
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut counts = self.among.0.lock();
        match counts.get_mut(&self.owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.owner)),
        }
    }
}
