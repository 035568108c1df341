use std::time::Duration;

use futures::poll;
use serde_json::json;
use stockman_api::{
    FaultKind, MachineUid,
    agent::{AgentCommand, Health, Report},
};
use stockman_fixtures::objects::*;
use stockman_planner::Workload;

use super::harness::*;
use crate::commands::AgentCommands;

#[test]
fn silence_ends_a_run_of_health_and_not_a_run_of_failure() {
    let state = state_with(&[machine("a", "m")]);
    let hear = |health: Health, second| {
        let report = Report { health, ..Report::default() };
        let [planners, _] = woken_by(&state, || state.heard(&id("a", "m"), report, at(second)));
        let scope = state.scope("a").unwrap();
        let heard = scope.agents.get(&MachineUid::from("a-m")).unwrap();
        (heard.since.as_second(), heard.health_since.as_second(), planners == ["a"])
    };
    let failing = || Health::Failing("etcd".into());
    assert_eq!(hear(Health::Healthy, 1), (1, 1, true));
    assert_eq!(hear(Health::Healthy, 2), (1, 1, false));
    assert_eq!(hear(Health::Healthy, 1000), (1000, 1000, true));
    assert_eq!(hear(failing(), 1001), (1000, 1001, true));
    assert_eq!(hear(failing(), 2000), (2000, 1001, true));

    state.heard(&id("a", "gone"), Report::default(), at(1));
    assert_eq!(state.scope("a").unwrap().agents.len(), 1);
}

#[test]
fn a_cluster_is_in_sight_since_its_last_outage() {
    let state = state_with(&[cluster("a")]);
    let observe = |workload, second| {
        let [_, agents] = woken_by(&state, || state.observed("a", workload, at(second)));
        (state.scope("a").unwrap().seen_since.as_second(), agents == ["a"])
    };
    let seen = || Workload::Seen(Default::default());
    assert_eq!([observe(seen(), 1), observe(seen(), 2)], [(1, true); 2]);
    assert!(!observe(Workload::Unreachable("away".into()), 3).1);
    assert_eq!(observe(seen(), 4), (4, true));
}

#[tokio::test(start_paused = true)]
async fn only_the_machine_that_was_asked_gets_a_command_and_may_answer_it() {
    let commands = AgentCommands::default();
    let asked = id("a", "m");
    let other = id("b", "m");
    let ask = || {
        Box::pin(commands.ask::<u8>(
            &asked,
            AgentCommand::UploadSnapshot,
            Some("/f".into()),
            Duration::from_secs(5),
        ))
    };
    for (reply, expected) in
        [(Ok(json!(7)), Ok(7)), (Err("no".to_owned()), Err(FaultKind::Invalid))]
    {
        let mut answer = ask();
        assert!(poll!(&mut answer).is_pending());
        let number = commands.pending(&asked, &[])[0].0;
        assert!(
            commands.pending(&other, &[]).is_empty()
                && commands.pending(&asked, &[number]).is_empty()
        );
        assert_eq!(commands.upload_path(&other, number), None);
        assert_eq!(commands.upload_path(&asked, number), Some("/f".into()));
        commands.answer(&other, number, Ok(json!(0)));
        commands.answer(&asked, number, reply);
        assert_eq!(answer.await.map_err(|fault| fault.kind), expected);
    }
    assert_eq!(ask().await.unwrap_err().kind, FaultKind::Transient);
    assert!(commands.pending(&asked, &[]).is_empty());
}
