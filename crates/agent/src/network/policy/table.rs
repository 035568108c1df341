//! The nftables table that holds this node's policies.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use stockman_api::Digest;

use crate::layout::Layout;

const TABLE: &str = "inet stockman-policy";
const TRIAL_TABLE: &str = "inet stockman-policy-trial";
/// An empty chain. Flushing it changes nothing, and fails if the table has gone.
const MARKER_CHAIN: &str = "present";

/// The bodies of sets and of chains, by name. A set's name follows from its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ruleset {
    pub sets: BTreeMap<String, String>,
    pub chains: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Table {
    /// `None` while it is unknown what the kernel has.
    written: Option<Written>,
}

struct Written {
    digest: Digest,
    sets: BTreeSet<String>,
    chains: BTreeSet<String>,
}

impl Ruleset {
    pub fn add(&mut self, other: &Self) {
        self.sets.extend(other.sets.clone());
        self.chains.extend(other.chains.clone());
    }

    pub fn bytes(&self) -> usize {
        self.sets.values().chain(self.chains.values()).map(String::len).sum()
    }

    fn definition(&self, table: &str, existing_sets: &BTreeSet<String>) -> String {
        let mut script = format!("table {table} {{\nchain {MARKER_CHAIN} {{\n}}\n");
        for (name, body) in self.sets.iter().filter(|(name, _)| !existing_sets.contains(*name)) {
            script += &format!("set {name} {{\n{body}}}\n");
        }
        for (name, body) in &self.chains {
            script += &format!("chain {name} {{\n{body}}}\n");
        }
        script + "}\n"
    }
}

impl Table {
    /// Replaces the rules in one transaction, so a failure leaves the old ones. With no chain, there
    /// is no table.
    pub fn write(&mut self, layout: &Layout, wanted: &Ruleset) -> io::Result<()> {
        // The chains name every set, so they tell one ruleset from another.
        let digest = Digest::of_json(&wanted.chains);
        if self.written.as_ref().is_some_and(|written| written.digest == digest) {
            return Ok(());
        }
        let removal = format!("add table {TABLE}\ndelete table {TABLE}\n");
        if wanted.chains.is_empty() {
            layout.nft(&removal)?;
        } else if self.edit(wanted).is_none_or(|script| layout.nft(&script).is_err()) {
            layout.nft(&(removal + &wanted.definition(TABLE, &BTreeSet::new())))?;
        }
        let sets = wanted.sets.keys().cloned().collect();
        self.written =
            Some(Written { digest, sets, chains: wanted.chains.keys().cloned().collect() });
        Ok(())
    }

    /// A script that leaves the hooks in place, so that no packet slips between an old hook and a
    /// new one. It also spares the kernel the sets that it has already.
    fn edit(&self, wanted: &Ruleset) -> Option<String> {
        let written = self.written.as_ref().filter(|written| !written.chains.is_empty())?;
        let mut script = format!("flush table {TABLE}\n");
        for chain in written.chains.iter().filter(|name| !wanted.chains.contains_key(*name)) {
            script += &format!("delete chain {TABLE} {chain}\n");
        }
        for set in written.sets.iter().filter(|name| !wanted.sets.contains_key(*name)) {
            script += &format!("delete set {TABLE} {set}\n");
        }
        Some(script + &wanted.definition(TABLE, &written.sets))
    }

    /// Notices that the table has gone, as after `nft flush ruleset`, so that it is written again.
    pub fn check(&mut self, layout: &Layout) {
        let is_gone = || layout.nft(&format!("flush chain {TABLE} {MARKER_CHAIN}\n")).is_err();
        self.written.take_if(|written| !written.chains.is_empty() && is_gone());
    }
}

/// Asks whether the kernel would take rules that have no hook, and leaves nothing behind.
pub fn try_out(layout: &Layout, rules: &Ruleset) -> io::Result<()> {
    let definition = rules.definition(TRIAL_TABLE, &BTreeSet::new());
    layout.nft(&format!("{definition}delete table {TRIAL_TABLE}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::policy::fixtures::FakeNft;

    fn ruleset(names: &[&str]) -> Ruleset {
        let each = || names.iter().map(|name| (name.to_string(), String::new())).collect();
        Ruleset { sets: each(), chains: each() }
    }

    #[test]
    fn the_table_is_replaced_once_then_edited_and_written_again_if_it_goes() {
        let nft = FakeNft::new();
        let layout = &nft.machine.layout;
        let mut table = Table::default();
        table.write(layout, &ruleset(&["a", "b"])).unwrap();
        assert!(nft.take_scripts().starts_with("add table inet stockman-policy\ndelete table"));
        table.write(layout, &ruleset(&["a", "b"])).unwrap();
        assert_eq!(nft.take_scripts(), "");

        table.write(layout, &ruleset(&["b", "c"])).unwrap();
        let edit = nft.take_scripts();
        assert!(edit.contains("delete set inet stockman-policy a\n") && edit.contains("set c {"));
        assert!(!edit.contains("delete table") && !edit.contains("set b {"), "{edit}");

        nft.refuse("flush");
        table.check(layout);
        table.write(layout, &ruleset(&["b", "c"])).unwrap();
        assert!(nft.take_scripts().contains("set b {"));
        table.write(layout, &Ruleset::default()).unwrap();
        assert!(nft.take_scripts().ends_with("delete table inet stockman-policy\n"));
    }
}
