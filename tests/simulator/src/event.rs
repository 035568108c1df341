//! What can happen to a fleet: its users' edits, and faults.

use crate::Ailment;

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
    ControlPlane(usize, Mishap),
    DeleteCluster,

    PowerOff(usize),
    Sicken(usize, Ailment),
    Vanish(usize),
    /// The provider's next creation of a worker makes two instances.
    Duplicate,
    /// New instances never join.
    BadImage(bool),
    CutZone(Option<&'static str>),
    FullZone(Option<&'static str>),
    CutCluster(bool),
    CutProvider(bool),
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

/// A fault among these happens only where the other members can bear it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Deleted,
    Rebooted,
    Bloated,
    PoweredOff,
    Sick(Ailment),
    Vanished,
}

fn control_plane_event(rng: &mut fastrand::Rng) -> Event {
    use Mishap::*;
    let mishaps = [
        Deleted,
        Deleted,
        Rebooted,
        Bloated,
        PoweredOff,
        Sick(Ailment::Hung),
        Sick(Ailment::Broken),
        Vanished,
        Vanished,
    ];
    match rng.u8(..8) {
        0 | 1 => Event::SizeControlPlane(rng.choice([1, 3, 3, 5]).unwrap()),
        2 | 3 => Event::Upgrade(rng.choice(["1.33", "1.34", "1.34", "1.35"]).unwrap()),
        _ => Event::ControlPlane(rng.usize(..8), rng.choice(mishaps).unwrap()),
    }
}

/// One in four has an autoscaled pool.
pub fn scenario(seed: u64) -> Vec<Event> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let events = edits_and_faults(&mut rng);
    if seed % 4 == 3 { autoscaled(events, &mut rng) } else { events }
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
        let (machine, on) = (rng.usize(..8), rng.u8(..3) > 0);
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
            19 => rng.choice([ControlPlane(0, Mishap::Deleted), DeleteCluster]).unwrap(),
            20 => PowerOff(machine),
            21 => Sicken(machine, rng.choice([Ailment::Hung, Ailment::Broken]).unwrap()),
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
