//! What can happen to a fleet: its users' edits, and faults.

use crate::{Hiding, KubeletFault, ReleaseChange};

/// A `usize` picks a worker, counting around those that exist at the time.
#[derive(Clone, Debug)]
pub enum Event {
    Wait {
        seconds: u32,
    },

    Scale(u32),
    SetType(&'static str),
    SetBudget {
        surge: i64,
        unavailable: i64,
    },
    SetDrainTimeout(Option<&'static str>),
    SetLabel(&'static str),
    Pause(bool),
    Delete(usize),
    Replace(usize),
    Reboot(usize),
    Hook {
        machine: usize,
        before_drain: bool,
    },
    ClearHooks,
    /// How many of the application's pods its PodDisruptionBudget keeps.
    KeepPods(usize),
    Autoscale {
        min: u32,
        max: u32,
    },
    /// How many pods the application wants.
    Demand(usize),
    SizeControlPlane(u32),
    /// Unless the store would refuse it.
    Upgrade(&'static str),
    ControlPlane(usize, ControlPlaneFault),
    DeleteCluster,
    /// The store's Namespace that holds the Cluster.
    DeleteNamespace,
    Purge,
    /// A deleted cluster is restored, if it is gone by now.
    BringBack,
    /// One of the cluster's own.
    RestoreNamespace,
    /// A BackupPolicy that keeps as little as it can.
    OwnPolicy,
    /// A manager of a new release starts.
    NewRelease(ReleaseChange),
    /// Each as `name@namespace=Kind/name,…`.
    Addons(&'static [&'static str]),
    Discard(&'static str),
    Hibernate(bool),
    InPlace(bool),
    MaxAge(Option<&'static str>),
    /// For the week in which every simulation begins.
    Freeze(bool),
    /// For a pool that autoscales.
    Spare(u32),
    Consolidate(bool),
    /// A client uses an API that 1.34 removes.
    OldClient(bool),
    FollowTemplate,
    Template(TemplateEdit),
    Restore,
    Rotate,
    /// It rotates the authorities and the keys, and replaces every machine.
    Leak,
    /// A persistent volume is put on that worker's disk.
    Volume(usize),
    DeleteVolumes,
    /// A pool that the manager cannot read is in the store from now on.
    UnreadablePool,

    /// The provider says that there are no such servers.
    Hide(Target, Hiding),
    Reveal,
    PowerOff(usize),
    Sicken(usize, KubeletFault),
    Vanish(usize),
    /// Its cloud gives notice, and takes it away two minutes later.
    Interrupt(usize),
    /// Somebody removes the members by hand.
    EmptyLoadBalancer,
    RefuseLoadBalancers(bool),
    /// The provider's next creation of a worker makes two instances.
    Duplicate,
    /// New instances never join.
    BadImage(bool),
    CutZone(Option<&'static str>),
    FullZone(Option<&'static str>),
    CutCluster(bool),
    CutProvider(bool),
    CutBackups(bool),
    /// Scheduled backups are stored damaged.
    SpoilBackups(bool),
    Crash,
    /// Calls fail, lose their replies and are left hanging.
    Flaky(bool),
    StaleCache(bool),
    LaggingListing(bool),
    /// How far the manager's clock is off.
    ClockOff {
        seconds: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TemplateEdit {
    Version(&'static str),
    MachineType(&'static str),
    /// As for [`Event::Addons`].
    Addon(&'static str),
    Pause(bool),
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Worker(usize),
    ControlPlane(usize),
    All,
}

/// A fault among these happens only where the other members can bear it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControlPlaneFault {
    Deleted,
    Rebooted,
    Bloated,
    /// History fills every member's database, and etcd takes no more writes.
    Filled,
    /// A component exits once, and its supervisor starts it again.
    Blinks,
    PoweredOff,
    Sick(KubeletFault),
    Vanished,
}

fn control_plane_event(rng: &mut fastrand::Rng) -> Event {
    use ControlPlaneFault::*;
    let mishaps = [
        Deleted,
        Deleted,
        Rebooted,
        Bloated,
        PoweredOff,
        Sick(KubeletFault::Hung),
        Sick(KubeletFault::Broken),
        Vanished,
        Vanished,
    ];
    match rng.u8(..8) {
        0 | 1 => Event::SizeControlPlane(rng.choice([1, 3, 3, 5]).unwrap()),
        2 | 3 => Event::Upgrade(rng.choice(["1.33", "1.34", "1.34", "1.35"]).unwrap()),
        _ => Event::ControlPlane(rng.usize(..8), rng.choice(mishaps).unwrap()),
    }
}

/// One in four has an autoscaled pool, five in eight have episodes, one in eight is about recovery, and
/// one in eight about upkeep.
pub fn scenario(seed: u64) -> Vec<Event> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut events = edits_and_faults(&mut rng);
    if seed % 4 == 3 {
        events = autoscaled(events, &mut rng);
    }
    let events = match seed % 8 {
        0..=4 => with_episodes(events, seed / 8, &mut rng),
        6 => with_recovery(events, seed / 8, &mut rng),
        5 => with_upkeep(events, seed / 8, &mut rng),
        _ => with_tighter_packing(events, &mut rng),
    };
    if is_in_a_cloud(seed) { with_a_clouds_faults(events, &mut rng) } else { events }
}

/// One scenario in seven, so that every kind of scenario is among them.
pub fn is_in_a_cloud(seed: u64) -> bool {
    seed % 7 == 6
}

fn with_a_clouds_faults(mut events: Vec<Event>, rng: &mut fastrand::Rng) -> Vec<Event> {
    use Event::*;
    for _ in 0..rng.usize(..4) {
        let faults =
            [Interrupt(rng.usize(..8)), EmptyLoadBalancer, RefuseLoadBalancers(rng.u8(..3) > 0)];
        events.insert(rng.usize(..=events.len()), rng.choice(faults).unwrap());
    }
    // Its firewall and load balancer are made first.
    [vec![Wait { seconds: 10 }; 2], events].concat()
}

/// A mistake and its undoing. The manager is killed, and backups are out of reach, at random points.
fn with_recovery(events: Vec<Event>, which: u64, rng: &mut fastrand::Rng) -> Vec<Event> {
    use Event::*;
    let turns = |count: usize, seconds: u32| vec![Wait { seconds }; count];
    let delete = rng.choice([DeleteCluster, DeleteNamespace]).unwrap();
    let deleted = [vec![delete], turns(rng.usize(4..16), 10)].concat();
    let mistake = match which % 6 {
        0 => [deleted.clone(), vec![BringBack], turns(rng.usize(..12), 10), deleted].concat(),
        1 => [deleted, turns(2, 400), vec![BringBack], turns(8, 10)].concat(),
        2 => [deleted, vec![Purge], turns(6, 10)].concat(),
        3 => [
            vec![Restore],
            turns(rng.usize(..10), 10),
            rng.choice([vec![Restore], deleted]).unwrap(),
        ]
        .concat(),
        4 => [
            vec![RestoreNamespace],
            turns(rng.usize(..4), 10),
            vec![RestoreNamespace],
            turns(4, 10),
        ]
        .concat(),
        _ => [vec![OwnPolicy], turns(3, 400), vec![SpoilBackups(true)], turns(6, 3600)].concat(),
    };
    let mut all = vec![Scale(rng.u32(1..=3)), SizeControlPlane(rng.choice([1, 1, 3]).unwrap())];
    all.extend(rng.bool().then_some(OwnPolicy));
    all.extend(turns(9, 10));
    let mut others = events.into_iter();
    all.extend(others.by_ref().take(rng.usize(..8)));
    for event in mistake {
        all.push(event);
        all.extend(match rng.u8(..24) {
            0..5 => Some(Crash),
            5 => Some(CutBackups(rng.u8(..3) == 0)),
            6 => Some(Flaky(rng.bool())),
            7 => Some(StaleCache(rng.bool())),
            8 | 9 => others.next(),
            _ => None,
        });
    }
    all
}

/// Hibernation, upgrades in place and over several versions, old machines, freezes and templates.
fn with_upkeep(events: Vec<Event>, which: u64, rng: &mut fastrand::Rng) -> Vec<Event> {
    use Event::*;
    let mut turns = |most: usize| vec![Wait { seconds: 10 }; rng.usize(..=most)];
    let (few, some, many) = (turns(4), turns(10), turns(20));
    let version = rng.choice(["1.34", "1.34", "1.35"]).unwrap();
    let while_asleep =
        [DeleteCluster, Restore, Leak, Upgrade(version), Scale(2), Crash, Wait { seconds: 3600 }];
    let edit = |rng: &mut fastrand::Rng| {
        use TemplateEdit::*;
        Template(
            rng.choice([Version(version), MachineType("large"), Addon(SHOP), Pause(true), Undo])
                .unwrap(),
        )
    };
    let parts = match which % 6 {
        0 => vec![
            vec![Volume(0), KeepPods(2), Hibernate(true)],
            many,
            vec![Hibernate(false)],
            few,
            vec![Hibernate(rng.bool())],
        ],
        1 => vec![
            vec![Volume(1), Hibernate(true)],
            many,
            vec![rng.choice(while_asleep).unwrap()],
            some,
        ],
        2 => vec![
            vec![Volume(0), InPlace(true), Upgrade(version)],
            many,
            some,
            vec![InPlace(rng.u8(..4) > 0)],
        ],
        3 => vec![
            vec![OldClient(rng.bool()), Freeze(rng.bool()), Upgrade(version)],
            many,
            vec![InPlace(rng.bool())],
        ],
        4 => vec![
            vec![MaxAge(Some("10m")), Wait { seconds: 600 }],
            some,
            vec![Freeze(rng.bool())],
            many,
        ],
        _ => vec![
            vec![FollowTemplate],
            few,
            vec![edit(rng), edit(rng)],
            many,
            vec![edit(rng)],
            some,
            vec![if rng.u8(..3) == 0 { DeleteCluster } else { edit(rng) }],
            vec![Wait { seconds: 10 }; 12],
            vec![BringBack],
        ],
    };
    let mut all = vec![Scale(rng.u32(1..=3)), SizeControlPlane(rng.choice([1, 1, 3]).unwrap())];
    all.extend(vec![Wait { seconds: 10 }; 9]);
    let mut others = events.into_iter();
    all.extend(others.by_ref().take(rng.usize(..4)));
    for event in parts.concat() {
        all.push(event);
        all.extend((rng.u8(..3) == 0).then(|| others.next()).flatten());
    }
    all.into_iter().chain(others).collect()
}

fn with_tighter_packing(mut events: Vec<Event>, rng: &mut fastrand::Rng) -> Vec<Event> {
    for _ in 0..rng.usize(..3) {
        let change =
            rng.choice([Event::Spare(1), Event::Spare(0), Event::Consolidate(true)]).unwrap();
        events.insert(rng.usize(1..=events.len()), change);
    }
    events
}

const SHOP: &str = "shop@shop=Namespace/shop,Service/shop/web,PersistentVolumeClaim/shop/data";
const ADDONS: [&[&str]; 6] = [
    &[SHOP],
    &["store@shop=Namespace/shop,Service/shop/web,PersistentVolumeClaim/shop/data"],
    &["shop@moved=Namespace/shop,Service/shop/web,CustomResourceDefinition/databases"],
    &["shop@shop=Service/shop/web", "data@shop=Namespace/shop,Database/shop/orders"],
    &["shop@shop=Namespace/shop", "data@shop=Service/shop/web"],
    &[],
];
const EPISODES: u64 = 8;

/// Events that mean something only together, in this order and with time between them.
fn episode(which: u64, rng: &mut fastrand::Rng) -> Vec<Event> {
    use Event::*;
    let index = rng.usize(..8);
    let waits =
        |all: &[u32]| all.iter().map(|seconds| Wait { seconds: *seconds }).collect::<Vec<_>>();
    let target =
        rng.choice([Target::Worker(index), Target::ControlPlane(index), Target::All]).unwrap();
    let outage = waits(&[10, 60, 60, 10, 400, 10][..rng.usize(1..=6).max(rng.usize(1..=6))]);
    let parts = match which {
        0 => vec![vec![Hide(target, Hiding::Running)], outage, vec![Reveal]],
        1 => {
            let forgets = rng.bool().then_some(DeleteVolumes).into_iter().collect();
            vec![vec![Volume(index), Hide(target, Hiding::Frozen)], outage, forgets, vec![Reveal]]
        }
        2 | 3 => {
            let broken = [ReleaseChange::BrokenEtcd, ReleaseChange::BrokenKubelet];
            let novelties =
                if which == 2 { [ReleaseChange::Agent, ReleaseChange::Shim] } else { broken };
            vec![
                vec![NewRelease(rng.choice(novelties).unwrap())],
                waits(&vec![10; rng.usize(2..16)]),
            ]
        }
        4 => {
            let fault = rng
                .choice([
                    ControlPlaneFault::Blinks,
                    ControlPlaneFault::Blinks,
                    ControlPlaneFault::Filled,
                ])
                .unwrap();
            vec![waits(&[400]), vec![ControlPlane(index, fault)], waits(&[10, 10])]
        }
        5 => {
            let change = |_| {
                [vec![Addons(rng.choice(ADDONS).unwrap())], waits(&[10, 10][rng.usize(..2)..])]
                    .concat()
            };
            let mut changes: Vec<_> = (0..3).map(change).collect();
            changes.extend(rng.bool().then(|| vec![Discard("PersistentVolumeClaim/shop/data")]));
            changes
        }
        6 => vec![vec![Restore], waits(&[10; 8]), vec![Restore], waits(&[10])],
        _ => vec![vec![rng.choice([Rotate, Leak, UnreadablePool]).unwrap()], waits(&[10, 60])],
    };
    parts.concat()
}

/// One or two, on a cluster that has come up, and among the other events.
fn with_episodes(mut events: Vec<Event>, first: u64, rng: &mut fastrand::Rng) -> Vec<Event> {
    let mut start =
        vec![Event::Scale(rng.u32(1..=3)), Event::SizeControlPlane(rng.choice([1, 3, 3]).unwrap())];
    start.extend(vec![Event::Wait { seconds: 10 }; 9]);
    let second = rng.bool().then(|| rng.u64(..EPISODES));
    for which in [first % EPISODES].into_iter().chain(second) {
        let mut at = if rng.bool() { 0 } else { rng.usize(..=events.len()) };
        for event in episode(which, rng) {
            events.insert(at, event);
            at = (at + 1 + usize::from(rng.u8(..4) == 0)).min(events.len());
        }
    }
    [start, events].concat()
}

fn autoscaled(events: Vec<Event>, rng: &mut fastrand::Rng) -> Vec<Event> {
    let bounds =
        |rng: &mut fastrand::Rng| Event::Autoscale { min: rng.u32(..2), max: rng.u32(2..=4) };
    let mut all = vec![bounds(rng)];
    for event in events {
        all.push(event);
        all.extend(match rng.u8(..24) {
            0..=4 => Some(Event::Demand(rng.usize(..=8))),
            5 => Some(bounds(rng)),
            6 => Some(Event::FullZone(rng.choice([None, Some("a")]).unwrap())),
            7..=10 => Some(Event::Wait { seconds: rng.choice([10, 70]).unwrap() }),
            _ => None,
        });
    }
    all
}

fn edits_and_faults(rng: &mut fastrand::Rng) -> Vec<Event> {
    use Event::*;
    let mut events = vec![Scale(rng.u32(1..=4)), Flaky(rng.u8(..4) == 0)];
    // One in three is about the control plane.
    let highly_available = rng.u8(..3) == 0;
    events.extend(highly_available.then(|| SizeControlPlane(rng.choice([1, 3, 3, 3]).unwrap())));
    // Most scenarios start from a working cluster, and the rest meet their faults on the way there.
    events.extend(
        (0..rng.choice([0, 4, 4, 4]).unwrap() * (1 + u8::from(highly_available)))
            .map(|_| Wait { seconds: 10 }),
    );
    for _ in 0..rng.usize(3..10) {
        let machine = rng.usize(..8);
        let on = rng.u8(..3) > 0;
        events.push(match rng.u8(..40) {
            _ if highly_available && rng.bool() => control_plane_event(rng),
            0..=2 => Scale(rng.u32(0..=4)),
            3..=6 => SetType(rng.choice(["small", "large"]).unwrap()),
            7 => rng
                .choice([(0, 1), (2, 0), (1, 1)])
                .map(|(surge, unavailable)| SetBudget { surge, unavailable })
                .unwrap(),
            8 => SetDrainTimeout(on.then_some("2m")),
            9 => SetLabel(rng.choice(["x", "y"]).unwrap()),
            10 => Pause(on),
            11 => Delete(machine),
            12 | 13 => Replace(machine),
            14 => Reboot(machine),
            15 | 16 => Hook { machine, before_drain: rng.bool() },
            17 => ClearHooks,
            18 => KeepPods(rng.usize(..=2)),
            19 => rng.choice([ControlPlane(0, ControlPlaneFault::Deleted), DeleteCluster]).unwrap(),
            20 => PowerOff(machine),
            21 => Sicken(machine, rng.choice([KubeletFault::Hung, KubeletFault::Broken]).unwrap()),
            22 => Vanish(machine),
            23 => Duplicate,
            24 => BadImage(on),
            25..=27 => CutZone(rng.choice([None, Some("a"), Some("a"), Some("b")]).unwrap()),
            28 => CutCluster(on),
            29 => CutProvider(on),
            30..=32 => Crash,
            33..=35 => Flaky(on),
            36 => StaleCache(on),
            37 | 38 => LaggingListing(on),
            _ => ClockOff { seconds: rng.choice([-3600, -90, 0, 90, 3600]).unwrap() },
        });
        events.extend(
            (0..rng.u8(..3)).map(|_| Wait { seconds: rng.choice([1, 10, 60, 400]).unwrap() }),
        );
    }
    events
}
