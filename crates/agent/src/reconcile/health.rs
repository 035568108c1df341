//! Decides what the agent tells the manager about its machine's health.

use stockman_api::agent::Health;

use crate::programs::Mismatch;

#[derive(Default)]
pub struct Symptoms {
    pub mismatch: Option<Mismatch>,
    /// Why the last pass over the steps failed.
    pub failed_step: Option<String>,
    /// Why a component that is not running steadily last ended.
    pub component_exit: Option<String>,
    pub has_component_crash_loop: bool,
    /// A worker serves once its drivers are registered, and a control-plane machine while its API server is ready.
    pub is_serving: bool,
}

impl Symptoms {
    /// An agent that only cannot be fetched is no fault of a machine that works without it.
    fn failed_agent(&self) -> Option<&String> {
        self.mismatch.as_ref().filter(|mismatch| mismatch.is_final).map(|mismatch| &mismatch.cause)
    }

    pub fn health(&self) -> Health {
        // A step that waits for a program knows only that it does not come up.
        let crash = self.component_exit.as_ref().filter(|_| self.has_component_crash_loop);
        let both =
            self.failed_step.as_ref().zip(crash).map(|(step, crash)| format!("{step}; {crash}"));
        match self
            .failed_agent()
            .or(both.as_ref())
            .or(self.failed_step.as_ref())
            .or(self.component_exit.as_ref())
        {
            Some(cause) => Health::Failing(cause.clone()),
            None if self.is_serving => Health::Healthy,
            None => Health::Starting,
        }
    }

    /// Whether the failure that [`Self::health`] names is of a program that keeps exiting at once.
    pub fn is_crash_loop(&self) -> bool {
        self.failed_agent().is_some() || self.failed_step.is_none() && self.has_component_crash_loop
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_failure_comes_first_and_then_a_steps_and_then_a_components() {
        let verdict = |symptoms: &Symptoms| (symptoms.health(), symptoms.is_crash_loop());
        let failing = |cause: &str| Health::Failing(cause.to_owned());
        let mut symptoms = Symptoms::default();
        assert_eq!(verdict(&symptoms), (Health::Starting, false));
        symptoms.is_serving = true;
        symptoms.mismatch = Some(Mismatch { cause: "agent".to_owned(), is_final: false });
        assert_eq!(verdict(&symptoms), (Health::Healthy, false));
        symptoms.component_exit = Some("component".to_owned());
        assert_eq!(verdict(&symptoms), (failing("component"), false));
        symptoms.has_component_crash_loop = true;
        assert_eq!(verdict(&symptoms), (failing("component"), true));
        symptoms.failed_step = Some("step".to_owned());
        assert_eq!(verdict(&symptoms), (failing("step; component"), false));
        symptoms.mismatch = Some(Mismatch { cause: "agent".to_owned(), is_final: true });
        assert_eq!(verdict(&symptoms), (failing("agent"), true));
    }
}
