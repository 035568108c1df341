//! The manager is killed at random points of a backup, a deletion, a restore and a purge.

use std::time::Duration;

use crate::harness::*;

const KILLS_IN_EACH: usize = 3;

struct Killer<'a> {
    host: &'a Host,
    rng: fastrand::Rng,
}

impl Killer<'_> {
    /// Runs the command again after each kill, as its user would, until `is_done`. `lasts` is about
    /// how long it takes when it is left alone.
    #[track_caller]
    fn interrupt(&mut self, command: &str, lasts: Duration, is_done: impl Fn() -> bool) {
        for _ in 0..KILLS_IN_EACH {
            let pid = self.host.json("stockman status -o json")["manager"]["pid"].take();
            let delay = lasts.as_secs_f64() / 2.0 * self.rng.f64();
            self.host.run(&format!(
                "{command} >> interrupted.log 2>&1 & sleep {delay:.2}; kill -KILL {pid}
                while test -e /proc/{pid}; do sleep 0.02; done; kill $! || true; wait; stockman up --empty --timeout 0s || true"
            ));
            println!("`{command}` was cut after {delay:.2} s");
            if is_done() {
                return;
            }
        }
        self.host.run(command);
    }
}

/// `SEED` repeats a run's delays.
#[test]
#[ignore = "slow: cargo xtask drills"]
fn nothing_is_lost_wherever_the_manager_is_killed() {
    let seed =
        std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let (journal, writer) = (demo.deploy_journal("default"), demo.start_writing());
    journal.start_writing();
    demo.kubectl(
        "exec journal-0 -- sh -c 'head -c 60000000 /dev/urandom > /data/bulk; sync /data/bulk'",
    );
    let checksum = || demo.kubectl("exec journal-0 -- sha256sum /data/bulk");
    let (bulk, seconds) = (checksum(), Duration::from_secs);
    let mut killer = Killer { host: &host, rng: fastrand::Rng::with_seed(seed) };
    let exists = || !demo.admin("get clusters -o name").is_empty();

    killer.interrupt("stockman backup create demo", seconds(4), || false);
    // No kill has left its volume frozen, or a backup that is listed and not whole.
    journal.assert_nothing_lost();
    host.run("for name in $(stockman backup list | awk '/ demo/ {print $2}'); do stockman backup verify --backup $name; done");

    killer.interrupt("stockman delete cluster/demo", seconds(10), || !exists());
    killer.interrupt("stockman restore cluster demo --yes --timeout 4m", seconds(20), || {
        exists() && demo.admin("get cluster demo -o jsonpath={.status.restore.done}") == "true"
    });
    journal.assert_nothing_lost();
    writer.assert_nothing_lost();

    let (entries, objects) = (journal.acknowledged(), writer.acknowledged());
    let backup = host.run("stockman backup create demo");
    demo.kubectl("exec journal-0 -- sh -c 'rm /data/bulk; sync /data'");
    killer.interrupt(
        &format!("stockman restore cluster demo --yes --timeout 4m --backup {backup}"),
        seconds(20),
        || {
            demo.admin(
                "get cluster demo -o jsonpath={.status.restore.number},{.status.restore.done}",
            ) == "2,true"
        },
    );
    journal.await_more();
    journal.assert_kept(&entries);
    writer.assert_kept(&objects);
    eventually("its pod can be reached", || host.succeeds(&demo.script("exec journal-0 -- true")));
    assert_eq!(checksum(), bulk);

    let is_purged = || !exists() && demo.admin("get deletedclusters -o name").is_empty();
    killer.interrupt("stockman delete cluster/demo --purge", seconds(4), is_purged);
    assert_eq!(
        host.run(
            "ls home/local/machines; find home/built-in-backups home/local/volumes -name 'demo*'"
        ),
        ""
    );
}
