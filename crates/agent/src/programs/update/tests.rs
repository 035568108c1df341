use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::testing::{SimulatedMachine, SimulatedManager, file_of};

const HISTORY: &str = "/var/lib/stockman/agents.json";

struct Setup {
    machine: SimulatedMachine,
    manager: SimulatedManager,
    /// For each simulated exec: the program's content, whether on trial, and the stored `onTrial`.
    execs: Arc<Mutex<Vec<(String, bool, Value)>>>,
}

impl Setup {
    async fn new(history: Value) -> Self {
        let machine = SimulatedMachine::new();
        machine.write(BOOT_AGENT, "boot");
        machine.write(HISTORY, &history.to_string());
        let manager = SimulatedManager::start(&machine).await;
        Self { machine, manager, execs: Arc::default() }
    }

    /// The updater of a process whose program has that content. Its every exec fails.
    async fn start(&self, program: &str) -> Updater {
        self.machine.write("/proc/self/exe", program);
        let mut updater = Updater::new(&self.machine.layout, "error: no memory").await.unwrap();
        let execs = self.execs.clone();
        let history = updater.history_path.clone();
        updater.exec = Box::new(move |program, is_on_trial| {
            let history: Value = disk::read_json(&history).unwrap().unwrap();
            let content = fs_err::read_to_string(program).unwrap();
            execs.lock().push((content, is_on_trial, history["onTrial"].clone()));
            io::Error::other("simulated failure")
        });
        updater
    }

    async fn update(&self, updater: &mut Updater, wanted: Option<&str>) -> Option<Mismatch> {
        let installer = Installer { layout: &self.machine.layout, manager: &self.manager.client };
        updater.update(installer, wanted.map(file_of)).await
    }
}

fn failed(cause: &str) -> Option<Mismatch> {
    Some(Mismatch { cause: cause.to_owned(), is_final: true })
}

#[tokio::test]
async fn the_wanted_agent_stays_even_if_its_history_is_damaged() {
    let setup = Setup::new(json!("damaged")).await;
    let mut updater = setup.start("boot").await;
    assert_eq!(setup.update(&mut updater, Some("boot")).await, None);
    assert_eq!(setup.update(&mut updater, None).await, None);
    assert!(setup.execs.lock().is_empty());

    setup.update(&mut setup.start("other").await, None).await.unwrap();
    assert_eq!(*setup.execs.lock(), [("boot".to_owned(), false, Value::Null)]);
}

#[tokio::test]
async fn an_agent_that_cannot_start_is_tried_once_until_it_is_asked_for_anew() {
    let setup = Setup::new(json!({})).await;
    let new = setup.manager.offer("new");
    let mut updater = setup.start("boot").await;
    for _ in 0..2 {
        let mismatch = setup.update(&mut updater, Some("new")).await;
        assert_eq!(mismatch, failed("the agent cannot start: simulated failure"));
    }
    assert_eq!(*setup.execs.lock(), [("new".to_owned(), true, json!(new))]);
    assert_eq!(setup.update(&mut updater, Some("boot")).await, None);
    setup.update(&mut updater, Some("new")).await.unwrap();
    assert_eq!(setup.execs.lock().len(), 2);
}

#[tokio::test]
async fn after_a_failed_trial_the_last_proven_agent_runs_and_says_why() {
    let history =
        json!({ "proven": [file_of("older"), file_of("old")], "onTrial": file_of("new") });
    let setup = Setup::new(history).await;
    setup.manager.offer("old");
    setup.update(&mut setup.start("boot").await, Some("new")).await.unwrap();
    let mismatch = setup.update(&mut setup.start("old").await, Some("new")).await;
    assert_eq!(mismatch, failed("the agent exited: no memory"));
    assert_eq!(*setup.execs.lock(), [("old".to_owned(), false, Value::Null)]);
}

#[tokio::test]
async fn a_download_that_fails_is_tried_again_after_a_while() {
    let setup = Setup::new(json!({})).await;
    let mut updater = setup.start("boot").await;
    let mismatch = setup.update(&mut updater, Some("new")).await.unwrap();
    assert!(mismatch.cause.starts_with("cannot update the agent: the manager answered 404"));
    assert!(!mismatch.is_final);
    setup.manager.offer("new");
    assert_eq!(setup.update(&mut updater, Some("new")).await, Some(mismatch));
    tokio::time::pause();
    tokio::time::advance(DOWNLOAD_AGAIN_AFTER).await;
    tokio::time::resume();
    setup.update(&mut updater, Some("new")).await.unwrap();
    assert_eq!(setup.execs.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_trial_ends_only_with_an_answer_and_after_its_shortest_time() {
    let [a, b, c, new] = ["a", "b", "c", "new"].map(file_of);
    let setup = Setup::new(json!({ "proven": [a, b, c], "onTrial": new })).await;
    let mut updater = setup.start("new").await;
    updater.record_trial(true, Some(new)).unwrap();
    tokio::time::advance(2 * SHORTEST_TRIAL).await;
    updater.record_trial(false, Some(new)).unwrap();
    assert_eq!(updater.history.on_trial, Some(new));
    assert_eq!(updater.agents_to_keep().collect::<Vec<_>>(), [a, b, c, new]);
    updater.record_trial(true, Some(new)).unwrap();
    let expected = json!({ "proven": [b, c, new], "onTrial": null, "failed": null });
    assert_eq!(setup.machine.read_json(HISTORY), expected);
}
