//! Fills in a Site with what its user chooses from a survey, and tries each choice on the cloud.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{
    Fault, MachineType, Placement, ResolvedSpec, RootVolume, Site, SiteSpec, VolumeType,
    validation::{self, Sites},
};

use super::{
    names, network,
    questions::{Choice, Question},
    request::{Error, Request, User},
};
use crate::{Survey, faults::is_lasting, survey::Image};

/// A Site gets this many zones, machine types and volume types unless its user names others. A
/// control plane of three needs that many zones to outlive one.
const USUAL_COUNT: usize = 3;
/// Each try takes several calls, and a cloud that refuses this many will refuse the rest too.
const MOST_TRIES: usize = 10;
/// As `site check` asks for.
const TRIAL_VOLUME_GB: u32 = 100;

/// Something that a Site lists, and that a pool picks one of.
trait Offer: Clone {
    const FLAG: &str;
    const SUBJECT: &str;

    fn choice(&self) -> Choice;

    /// Makes these the Site's, under names that it can have.
    fn put(chosen: Vec<Self>, spec: &mut SiteSpec);

    /// What a machine asks for to use the first of the Site's.
    fn root_volume() -> Option<RootVolume> {
        None
    }
}

#[derive(Clone)]
struct Zone(String);

impl Offer for Zone {
    const FLAG: &str = "--zone";
    const SUBJECT: &str = "zone";

    fn choice(&self) -> Choice {
        Choice::named(&self.0)
    }

    fn put(chosen: Vec<Self>, spec: &mut SiteSpec) {
        spec.zones = chosen.into_iter().map(|zone| zone.0).collect();
    }
}

impl Offer for MachineType {
    const FLAG: &str = "--machine-type";
    const SUBJECT: &str = "machine type";

    fn choice(&self) -> Choice {
        let detail = format!("{} CPUs, {:.1} GiB", self.cpus, f64::from(self.memory_mib) / 1024.0);
        Choice { name: self.name.clone(), alias: self.id.clone(), detail }
    }

    fn put(mut chosen: Vec<Self>, spec: &mut SiteSpec) {
        names::fit_all(chosen.iter_mut().map(|size| (&mut size.name, &mut size.id)));
        spec.machine_types = chosen;
    }
}

impl Offer for VolumeType {
    const FLAG: &str = "--volume-type";
    const SUBJECT: &str = "volume type";

    fn choice(&self) -> Choice {
        Choice { alias: self.id.clone(), ..Choice::named(&self.name) }
    }

    fn put(mut chosen: Vec<Self>, spec: &mut SiteSpec) {
        names::fit_all(chosen.iter_mut().map(|volume| (&mut volume.name, &mut volume.id)));
        spec.volume_types = chosen;
    }

    fn root_volume() -> Option<RootVolume> {
        Some(RootVolume { type_: None, size_gb: TRIAL_VOLUME_GB })
    }
}

fn question<T: Offer>(offers: &[T]) -> Question {
    Question { flag: T::FLAG, subject: T::SUBJECT, choices: offers.iter().map(T::choice).collect() }
}

struct Builder<'a, D> {
    site: Site,
    user: &'a mut dyn User,
    dry_run: &'a D,
}

/// `dry_run` fails as making that machine on that Site would.
pub async fn build(
    mut site: Site,
    survey: Survey,
    request: &Request,
    user: &mut dyn User,
    dry_run: &impl AsyncFn(&Site, &ResolvedSpec) -> crate::Result<()>,
) -> Result<Site, Error> {
    let Survey { zones, machine_types, volume_types, networks, images, template: base } = survey;
    // A zone has no id, so one whose name a Site cannot have is of no use.
    let is_label = |zone: &String| validation::dns_label("", zone, 63).is_ok();
    let (zones, unfit): (Vec<String>, Vec<String>) = zones.into_iter().partition(is_label);
    for zone in &unfit {
        let message = format!("a Site cannot have the zone {zone:?}, whose name is no DNS label");
        if request.zones.contains(zone) {
            return Err(Error::Flag { flag: "--zone", message });
        }
        user.tell(&format!("Passed over: {message}"));
    }
    let zones: Vec<Zone> = zones.into_iter().map(Zone).collect();
    let machine_types = if site.capabilities().has_fixed_sizes || !machine_types.is_empty() {
        machine_types.into_iter().filter(is_in_range).collect()
    } else {
        any_sizes()
    };
    if zones.is_empty() {
        return Err(Error::NothingToChoose("zone whose name is a DNS label"));
    }
    // The zones are tried with the first machine type.
    let first_type = question(&machine_types).given(&request.machine_types)?.first().copied();
    let Some(first_type) = machine_types.get(first_type.unwrap_or(0)) else {
        return Err(Error::NothingToChoose("machine type for x86-64"));
    };
    MachineType::put(vec![first_type.clone()], &mut site.spec);

    site.spec.template = Some(template(base, &images, request, user)?);
    network::settle(&mut site.spec, networks, request, user)?;
    validation::site(&site, &Sites::new())?;

    let mut builder = Builder { site, user, dry_run };
    builder.settle(&zones, &request.zones).await?;
    builder.settle(&machine_types, &request.machine_types).await?;
    builder.settle(&volume_types, &request.volume_types).await?;
    validation::site(&builder.site, &Sites::new())?;
    Ok(builder.site)
}

fn is_in_range(size: &MachineType) -> bool {
    MachineType::CPUS.contains(&size.cpus) && MachineType::MEMORY_MIB.contains(&size.memory_mib)
}

/// For a cloud that makes machines of any size. A pool can still ask for `custom-CPUS-MIB`.
fn any_sizes() -> Vec<MachineType> {
    let size = |(name, cpus): (&str, u32)| MachineType {
        name: name.to_owned(),
        cpus,
        memory_mib: cpus * 2048,
        ..MachineType::default()
    };
    [("small", 2), ("medium", 4), ("large", 8)].map(size).into()
}

fn template(
    base: Value,
    images: &[Image],
    request: &Request,
    user: &mut dyn User,
) -> Result<Value, Error> {
    let choices = images.iter().map(|image| Choice::named(&image.name)).collect();
    let question = Question { flag: "--image", subject: "image", choices };
    let image = &images[question.one(request.image.as_ref(), user)?];
    let mut template = json!({});
    let patches = [&base, &image.template].into_iter().chain(&request.template);
    for patch in patches.filter(|patch| !patch.is_null()) {
        json_patch::merge(&mut template, patch);
    }
    Ok(template)
}

impl<D: AsyncFn(&Site, &ResolvedSpec) -> crate::Result<()>> Builder<'_, D> {
    async fn settle<T: Offer>(&mut self, offers: &[T], given: &[String]) -> Result<(), Error> {
        let question = question(offers);
        let (mut chosen, mut passed) = (question.given(given)?, Vec::new());
        if chosen.is_empty() {
            passed = self.usual(offers).await?;
            chosen = question.several(passed.clone(), self.user)?;
        }
        while let Some((index, fault)) = self.first_refused(offers, &chosen, &passed).await {
            let refusal = refusal(&offers[index], fault);
            if !given.is_empty() || !self.user.is_at_terminal() {
                return Err(refusal);
            }
            self.user.tell(&refusal.to_string());
            chosen = question.several(passed.clone(), self.user)?;
        }
        T::put(chosen.iter().map(|index| offers[*index].clone()).collect(), &mut self.site.spec);
        Ok(())
    }

    async fn first_refused<T: Offer>(
        &self,
        offers: &[T],
        chosen: &[usize],
        passed: &[usize],
    ) -> Option<(usize, Fault)> {
        for index in chosen.iter().filter(|index| !passed.contains(index)) {
            if let Err(fault) = self.try_out(&offers[*index]).await {
                return Some((*index, fault));
            }
        }
        None
    }

    /// The first few that the cloud would make a machine with.
    async fn usual<T: Offer>(&mut self, offers: &[T]) -> Result<Vec<usize>, Error> {
        let (mut passed, mut refusals) = (Vec::new(), Vec::new());
        for (index, offer) in offers.iter().enumerate().take(MOST_TRIES) {
            match self.try_out(offer).await {
                Ok(()) => passed.push(index),
                Err(fault) if is_lasting(&fault) => refusals.push(refusal(offer, fault)),
                // A cloud that is briefly away must not cost the Site a zone.
                Err(fault) => return Err(refusal(offer, fault)),
            }
            if passed.len() == USUAL_COUNT {
                break;
            }
        }
        // A Site can do without volume types, and not without a zone or a machine type.
        if passed.is_empty() && T::root_volume().is_none() && !refusals.is_empty() {
            return Err(refusals.remove(0));
        }
        for refusal in refusals {
            self.user.tell(&format!("Passed over: {refusal}"));
        }
        Ok(passed)
    }

    /// As `site check` does: one machine with this, and the first of all else.
    async fn try_out<T: Offer>(&self, offer: &T) -> crate::Result<()> {
        let mut site = self.site.clone();
        T::put(vec![offer.clone()], &mut site.spec);
        let first_type = site.spec.machine_types.first().map(|size| size.name.clone());
        let placement = Placement {
            site: site.name_any(),
            machine_type: first_type.unwrap_or_default(),
            root_volume: T::root_volume(),
            ..Placement::default()
        };
        let sites = Sites::from([(site.name_any(), site.clone())]);
        let resolved_spec = validation::placement("spec", &placement, &sites)
            .map_err(|problem| Fault::invalid(problem.to_string()))?;
        (self.dry_run)(&site, &resolved_spec).await
    }
}

fn refusal<T: Offer>(offer: &T, fault: Fault) -> Error {
    let attempt = format!("{} {} failed its dry run", T::SUBJECT, offer.choice().name);
    Error::Cloud { attempt, fault }
}
