//! Tells the user what a restore will do with each volume, before they confirm it.

use anyhow::Result;
use stockman_server::recovery::VOLUME_FATES;
use stockman_state::{VolumeFate, VolumeNote, VolumeQuery};

use crate::{
    session::Session,
    terminal::{printable, say},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    InPlace,
    KeepVolumes,
    OneNamespace,
    Revival,
    Copy,
}

fn words(fate: VolumeFate, kind: Kind) -> &'static str {
    match (fate, kind) {
        (VolumeFate::Replaced, Kind::KeepVolumes) => "keeps its present data",
        (VolumeFate::Replaced, _) => "goes back to the backup's data",
        (VolumeFate::BroughtBack, _) => "comes back with the backup's data",
        (VolumeFate::NotInBackup, _) => "is NOT in the backup, and keeps its present data",
        (VolumeFate::Lost, _) => "is NOT in the backup, and its data is gone",
        (VolumeFate::NotProvided, Kind::Copy) => {
            "is NOT in the backup, since Stockman does not provide it; its claim gets an empty one"
        }
        (VolumeFate::NotProvided, _) => {
            "is NOT in the backup, since Stockman does not provide it; its data is as it is now, or gone"
        }
        (VolumeFate::Newer, Kind::InPlace) => "is newer than the backup, and the cluster loses it",
        (VolumeFate::Newer, Kind::OneNamespace) => {
            "is newer than the backup, and its data is left as it is"
        }
        (VolumeFate::Newer, _) => {
            "is newer than the backup; its data stays, and the cluster forgets it"
        }
    }
}

pub async fn show(session: &Session, query: &VolumeQuery, kind: Kind) -> Result<()> {
    let notes: Vec<VolumeNote> = session.operator().await?.post(VOLUME_FATES, query).await?;
    for VolumeNote { fate, volume, claim } in notes {
        let claim = claim.map(|claim| format!(" of claim {claim}")).unwrap_or_default();
        say!("  Volume {} {}.", printable(&format!("{volume}{claim}")), words(fate, kind))?;
    }
    Ok(())
}
