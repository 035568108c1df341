//! Tells the user what a restore will do with each volume, before they confirm it.

use anyhow::Result;
use stockman_server::recovery::VOLUME_FATES;
use stockman_state::{RestoreKind, VolumeNote, VolumeQuery};

use crate::{
    session::Session,
    terminal::{printable, say},
};

pub async fn show(session: &Session, query: &VolumeQuery, kind: RestoreKind) -> Result<()> {
    let notes: Vec<VolumeNote> = session.operator().await?.post(VOLUME_FATES, query).await?;
    Ok(notes.iter().try_for_each(|note| say!("  {}", printable(&note.in_words(kind))))?)
}
