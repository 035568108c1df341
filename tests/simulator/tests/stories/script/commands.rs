//! Every command. To add one, add a row here and to `stories/README.md`.

use stockman_api::keys;
use stockman_simulator::TemplateEdit;
use stockman_simulator::{ControlPlaneFault, Event, Hiding, KubeletFault};

use super::{
    edits, faults,
    story::{Result, Story, TURN_SECONDS, number, seconds},
    views,
};
use Command::{Does, Prints};

type Action = fn(&mut Story, &[&str]) -> Result;

#[derive(Clone, Copy)]
pub enum Command {
    Does(Action),
    /// `expect` lines may follow it.
    Prints(Action),
}

/// A word in capitals is an argument, and `YAML` takes the rest of the statement.
#[rustfmt::skip]
const COMMANDS: &[(&str, Command)] = &[
    ("start N workers", Prints(|story, args| story.start(number(args[0])?, 1))),
    ("start N workers and N control-plane", Prints(|story, args| story.start(number(args[0])?, number(args[1])?))),
    ("start N workers in a cloud", Prints(|story, args| story.start_in_a_cloud(number(args[0])?))),
    ("start unbuilt with seed N", Does(|story, args| number(args[0]).map(|seed| *story = Story::new(seed)))),
    ("wait TIME", Prints(|story, args| story.wait(seconds(args[0])?, TURN_SECONDS))),
    ("wait TIME in turns of TIME", Prints(|story, args| story.wait(seconds(args[0])?, seconds(args[1])?))),
    ("wait until MACHINE has annotation KEY", Prints(|story, args| story.wait_for_annotation(args[0], args[1]))),

    ("scale N", Does(|story, args| story.apply(Event::Scale(number(args[0])?)))),
    ("set OBJECT FIELD YAML", Does(|story, args| edits::set(story, args[0], args[1], args[2]))),
    ("create KIND/NAME YAML", Does(|story, args| edits::create(story, args[0], args[1]))),
    ("annotate OBJECT KEY VALUE", Does(|story, args| edits::annotate(story, args[0], args[1], args[2]))),
    ("delete namespace", Does(|story, _| story.apply(Event::DeleteNamespace))),
    ("delete OBJECT", Does(|story, args| edits::delete(story, args[0]))),
    ("replace MACHINE", Does(|story, args| edits::annotate(story, args[0], keys::REPLACE, "yes"))),
    ("reboot MACHINE", Does(|story, args| edits::annotate(story, args[0], keys::REBOOT, "yes"))),
    ("restore cluster", Does(|story, _| story.apply(Event::Restore))),
    ("restore namespace", Does(|story, _| story.apply(Event::RestoreNamespace))),
    ("restore deleted cluster", Does(|story, _| story.apply(Event::BringBack))),
    ("purge cluster", Does(|story, _| story.apply(Event::Purge))),
    ("release NOVELTY", Does(|story, args| edits::release(story, args[0]))),

    ("follow template", Does(|story, _| story.apply(Event::FollowTemplate))),
    ("undo template", Does(|story, _| story.apply(Event::Template(TemplateEdit::Undo)))),
    ("run N pods", Does(|story, args| story.apply(Event::Demand(number(args[0])?)))),
    ("keep N pods available", Does(|story, args| story.apply(Event::KeepPods(number(args[0])?)))),
    ("add local volume on MACHINE", Does(|story, args| edits::add_local_volume(story, args[0]))),
    ("attach volume to MACHINE", Does(|story, args| edits::attach_volume(story, args[0]))),
    ("register node NAME as ID", Does(|story, args| edits::register_node(story, args[0], args[1]))),

    ("crash manager", Does(|story, _| story.apply(Event::Crash))),
    ("fault FAULT STATE", Does(|story, args| faults::switch(story, args[0], args[1]))),
    ("hang MACHINE", Does(|story, args| faults::sicken(story, args[0], KubeletFault::Hung))),
    ("break MACHINE", Does(|story, args| faults::sicken(story, args[0], KubeletFault::Broken))),
    ("mend MACHINE", Does(|story, args| faults::with_server(story, args[0], |server| server.kubelet_fault = None))),
    ("power off MACHINE", Does(|story, args| faults::power_off(story, args[0]))),
    ("destroy MACHINE", Does(|story, args| faults::destroy(story, args[0]))),
    ("interrupt MACHINE", Does(|story, args| faults::interrupt(story, args[0]))),
    ("empty load balancer", Does(|story, _| story.apply(Event::EmptyLoadBalancer))),
    ("reconnect MACHINE", Does(|story, args| faults::reconnect(story, args[0]))),
    ("hide MACHINE", Does(|story, args| faults::hide(story, args[0], Hiding::Running))),
    ("hide and freeze MACHINE", Does(|story, args| faults::hide(story, args[0], Hiding::Frozen))),
    ("reveal all", Does(|story, _| story.apply(Event::Reveal))),
    ("crash component on MACHINE", Does(|story, args| faults::on_control_plane(story, args[0], ControlPlaneFault::Blinks))),
    ("fragment etcd on MACHINE", Does(|story, args| faults::on_control_plane(story, args[0], ControlPlaneFault::Bloated))),
    ("fill etcd", Does(|story, _| story.apply(Event::ControlPlane(0, ControlPlaneFault::Filled)))),
    ("tag instances with epoch N", Does(|story, args| faults::retag(story, number(args[0])?))),

    ("why OBJECT", Prints(|story, args| views::why(story, args[0]))),
    ("plan", Prints(|story, _| views::plan(story))),
    ("get OBJECT PATH", Prints(|story, args| views::get(story, args[0], args[1]))),
    ("show conditions of OBJECT", Prints(|story, args| views::conditions(story, args[0]))),
    ("show machines", Prints(|story, _| views::machines(story))),
    ("show nodes", Prints(|story, _| views::nodes(story))),
    ("show pods", Prints(|story, _| views::pods(story))),
    ("show instances", Prints(|story, _| views::instances(story))),
    ("show etcd", Prints(|story, _| views::etcd(story))),
    ("show backups", Prints(|story, _| views::backups(story))),
    ("show objects", Prints(|story, _| views::objects(story))),
];

pub fn usages() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|(usage, _)| *usage)
}

/// Returns the command that a statement calls, and its arguments.
pub fn find(statement: &str) -> Result<(Command, Vec<&str>)> {
    for (usage, command) in COMMANDS {
        if let Some(arguments) = arguments(usage, statement) {
            return Ok((*command, arguments));
        }
    }
    let typed = first_word(statement);
    let words = usages().map(first_word);
    let nearest = words.min_by_key(|word| strsim::damerau_levenshtein(word, typed)).unwrap();
    let similar: Vec<&str> = usages().filter(|usage| first_word(usage) == nearest).collect();
    let similar = similar.join("` or `");
    Err(format!("unknown command {statement:?}; try `{similar}`, or see stories/README.md").into())
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

fn arguments<'a>(usage: &str, statement: &'a str) -> Option<Vec<&'a str>> {
    let mut arguments = Vec::new();
    let mut rest = statement;
    for expected in usage.split(' ') {
        let word = first_word(rest);
        if word.is_empty() {
            return None;
        }
        if expected == "YAML" {
            arguments.push(rest);
            return Some(arguments);
        }
        if expected.starts_with(char::is_uppercase) {
            arguments.push(word);
        } else if expected != word {
            return None;
        }
        rest = &rest.trim_start()[word.len()..];
    }
    rest.trim().is_empty().then_some(arguments)
}
