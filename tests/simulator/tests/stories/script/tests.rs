use stockman_simulator::{Sabotage, Simulation};

use super::{
    expect,
    play::{play, play_on},
    story::Story,
};

#[track_caller]
fn assert_fails(script: &str, line: usize, message: &str) {
    let failure = play(script).unwrap_err();
    assert!(failure.line == line && failure.message.contains(message), "{failure}");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    assert_fails("# A rule.\n\nsacle 3", 3, "unknown command \"sacle 3\"; try `scale N`");
    assert_fails("scale 3 4", 1, "try `scale N`");
    assert_fails("scale many", 1, "not a whole number");
    assert_fails("wait soon", 1, "not a duration");
    assert_fails("wait 15s", 1, "in turns of");
    assert_fails("start 1 workers\nhang worker-2", 2, "there is no worker-2");
    assert_fails("set pool rollout.maxSurj 1", 1, "no field maxSurj");
    assert_fails("set pool replicas many", 1, "spec.replicas");
    assert_fails("fault gremlins on", 1, "no fault gremlins");
    assert_fails("wait 10s\nscale 1\nexpect nothing", 3, "the command above prints nothing");
    assert_fails("wait 10s\nexpect maybe: this", 2, "write `expect nothing`");
    assert_fails("wait 10s\nexpect no:", 2, "write `expect nothing`");
    assert_fails("wait 1m\nexpect nothing", 2, "expected nothing");
}

#[test]
fn each_form_of_expectation_can_hold_and_fail() {
    let lines = ["create machineset set-1", "cordon a-1", "evict b from a-1", "uncordon a-1"];
    let lines = lines.map(str::to_owned);
    for (holding, failing) in [
        ("some: evict * a-1", "some: evict a-1"),
        ("no: delete, reboot", "no: delete, evict"),
        ("1: cordon", "2: cordon"),
        ("only: a-1, set-1", "only: a-1"),
        ("exactly: cordon, evict, uncordon", "exactly: cordon, evict"),
        ("exactly:\n cordon\n evict\n uncordon", "exactly: cordon, evict, uncordon, cordon"),
        ("first: cordon, evict", "first: evict"),
        ("last: uncordon", "last: cordon"),
        ("in order: cordon, uncordon", "in order: uncordon, cordon"),
        ("in order: set-1, a-1", "in order: a-1, uncordon"),
        ("in turn: cordon, uncordon", "in turn: uncordon, cordon"),
        ("in turn: a-1", "in turn: cordon, uncordon, delete"),
        ("in turn: cordon, evict", "in turn: delete"),
        ("in order: evict", "in order: evict, delete"),
    ] {
        assert!(expect::check(holding, &lines).is_ok(), "{holding}");
        assert!(expect::check(failing, &lines).is_err(), "{failing}");
    }
}

#[test]
fn a_broken_invariant_fails_a_story_without_any_expectation() {
    let script = "scale 1\nwait 2m\nset worker-1 lifecycleHooks.preTerminate [{name: a, owner: b}]\n\
                  scale 0\nkeep 0 pods available\nwait 5m";
    assert!(play(script).is_ok());
    let simulation = Simulation::new(0, Some(Sabotage::IgnoresHooks), true);
    let failure = play_on(Story { simulation, ..Story::new(0) }, script).unwrap_err();
    assert!(failure.message.starts_with("invariant 3 broke"), "{failure}");
}
