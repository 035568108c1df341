//! The quick share of `cargo xtask simulate`.

use stockman_simulator::{Sabotage, play, run, scenario};

#[test]
fn the_first_seeds_hold_every_invariant() {
    for seed in 0..150 {
        if let Err((_, story)) = run(seed, None) {
            panic!("{story}");
        }
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    let story = || play(7, &scenario(7), None, true).transcript();
    assert!(story().contains("Create instance"));
    assert_eq!(story(), story());
}

#[test]
fn each_broken_planner_is_caught_by_its_own_invariant() {
    for sabotage in Sabotage::ALL {
        let caught = |seed: &u64| {
            let violation = play(*seed, &scenario(*seed), Some(sabotage), false).violation();
            violation.is_some_and(|violation| violation.invariant == sabotage.invariant())
        };
        let seed = (0..1000).find(caught).unwrap_or_else(|| panic!("{sabotage:?} went unnoticed"));
        let (_, story) = run(seed, Some(sabotage)).unwrap_err();
        assert!(
            story.starts_with(&format!("seed {seed} breaks invariant {}", sabotage.invariant())),
            "{story}"
        );
        let events = story.lines().filter(|line| !line.contains("    ")).count();
        assert!(events < scenario(seed).len() + 4, "it was not shrunk:\n{story}");
    }
}
