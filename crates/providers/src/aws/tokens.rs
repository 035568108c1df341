//! The client token with which a Machine's instance is launched.
//!
//! The same token makes a repeated launch harmless. But EC2 remembers one for at least a day after
//! its instance has ended, and lists that instance for only about an hour.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use stockman_api::{Fault, MachineUid};
use tokio::time::Instant;

use super::{
    api::{LONGEST_LAG, TOKEN_IN_USE, TOKEN_OF_ENDED},
    messages::Ec2Instance,
};

/// It holds only the Machines whose token EC2 has refused.
#[derive(Default)]
pub struct Tokens(Mutex<BTreeMap<MachineUid, Refused>>);

#[derive(Default)]
struct Refused {
    lowest_number: i64,
    in_use_since: Option<Instant>,
}

impl Tokens {
    /// `earlier` are the Machine's instances that EC2 still lists.
    pub fn next(&self, machine: &MachineUid, earlier: &[Ec2Instance]) -> String {
        let number = |ended: &Ec2Instance| {
            let digits = ended.client_token.strip_prefix(machine.as_str())?.strip_prefix('-')?;
            digits.parse::<i64>().ok()?.checked_add(1)
        };
        let unused = earlier.iter().filter(|one| one.has_ended()).filter_map(number).max();
        let lowest = self.0.lock().get(machine).map(|refused| refused.lowest_number);
        format!("{machine}-{}", unused.max(lowest).unwrap_or(0))
    }

    /// A token that is in use may be that of a living instance which is not listed yet, so it is
    /// given up only once that would have shown.
    pub fn note_refusal(&self, machine: &MachineUid, fault: &Fault) {
        let has_ended = fault.message.starts_with(TOKEN_OF_ENDED);
        if !has_ended && !fault.message.starts_with(TOKEN_IN_USE) {
            return;
        }
        let mut all = self.0.lock();
        let refused = all.entry(machine.clone()).or_default();
        if has_ended
            || refused.in_use_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_LAG
        {
            // The time is higher than every number that has been used.
            *refused =
                Refused { lowest_number: Timestamp::now().as_millisecond(), in_use_since: None };
        }
    }
}
