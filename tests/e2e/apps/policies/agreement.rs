//! Real nodes against the model, for seeded sets of policies.

use std::{collections::BTreeMap, ops::Range, time::Instant};

use super::{
    probes::Seen,
    seeds,
    stage::{PODS, Stage},
};
use crate::harness::*;

fn nodes_agree_with_the_model(seeds: Range<u64>) {
    let host = Host::new();
    let stage = Stage::new(&host);
    let started = Instant::now();
    // By the kind of connection between two pods: how many were closed, and how many open.
    let mut verdicts: BTreeMap<String, [usize; 2]> = BTreeMap::new();
    for seed in seeds.clone() {
        let world = seeds::world(seed, &stage.world);
        stage.apply(&world);
        let seen = stage.expect(&format!("seed {seed}"), &world);
        for (probe, seen) in stage.probes.iter().zip(seen) {
            let connection = &probe.connection;
            let (client, server) = (connection.client, connection.server);
            if client != server && client.max(server) < PODS {
                let is_local = world.parties[client].node == world.parties[server].node;
                let place = if is_local { "one node" } else { "two nodes" };
                let family = ["IPv4", "IPv6"][connection.family];
                let kind = format!("{} {family} {}, {place}", probe.path, connection.protocol);
                verdicts.entry(kind).or_default()[usize::from(seen == Seen::Open)] += 1;
            }
        }
    }
    println!("seeds {seeds:?}, {} probes each, in {:.0?}", stage.probes.len(), started.elapsed());
    assert_eq!(verdicts.len(), 30);
    for (kind, [closed, open]) in verdicts {
        println!("{kind}: {closed} closed, {open} open");
        assert!(closed.min(open) * 5 > closed + open, "the seeds hardly test {kind}");
    }
    assert_eq!(
        stage.demo.select("events -A --field-selector reason=NotProgrammed", ".message"),
        [""; 0]
    );
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn twenty_seeds_give_the_connections_that_the_model_predicts() {
    nodes_agree_with_the_model(300..320);
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn three_hundred_seeds_give_the_connections_that_the_model_predicts() {
    nodes_agree_with_the_model(0..300);
}
