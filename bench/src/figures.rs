//! What a measurement yields.

use std::collections::BTreeMap;

/// The samples of each figure.
#[derive(Default)]
pub struct Figures(pub BTreeMap<&'static str, Vec<f64>>);

impl Figures {
    pub fn add(&mut self, name: &'static str, sample: f64) {
        eprintln!("  {name}: {sample:.3}");
        self.0.entry(name).or_default().push(sample);
    }
}
