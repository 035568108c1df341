//! The quick share of the simulated fleet that follows a template.

use stockman_simulator::{Sabotage, TemplateFleet};

#[test]
fn a_small_fleet_follows_its_template_wave_by_wave() {
    assert_eq!(TemplateFleet::new(10, 0, None).play(drop), Ok(()));
}

#[test]
fn the_checker_notices_a_wave_that_comes_early_or_all_at_once() {
    for (sabotage, words) in [
        (Sabotage::SkipsTheSoakTime, "for its soak time"),
        (Sabotage::ChangesAWholeWaveAtOnce, "at once"),
    ] {
        let found = TemplateFleet::new(10, 0, Some(sabotage)).play(drop).unwrap_err();
        assert!(found.contains("invariant 14") && found.contains(words), "{found}");
    }
}
