//! Installs, upgrades and uninstalls one release.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::DeleteParams};
use stockman_api::{AddonObject, Digest};
use stockman_store::ignore_not_found;

use crate::{
    drift,
    error::Result,
    jail::Jail,
    material::Material,
    objects::{self, Objects},
    records::{self, ReleaseRecord},
};

const UPGRADE: [&str; 7] = [
    "upgrade",
    "--install",
    "--create-namespace",
    "--reset-values",
    "--server-side=true",
    "--force-conflicts",
    "--history-max=5",
];

fn description(inputs: Digest) -> String {
    format!("stockman {inputs}")
}

/// A release as its cluster recorded it at one moment. It has no records until it is installed.
pub struct Release<'a> {
    client: &'a Client,
    name: &'a str,
    namespace: &'a str,
    records: Vec<ReleaseRecord>,
}

impl<'a> Release<'a> {
    pub async fn read(client: &'a Client, name: &'a str, namespace: &'a str) -> Result<Self> {
        let records = records::current(client, name, namespace).await?;
        Ok(Self { client, name, namespace, records })
    }

    /// Returns true if its last upgrade succeeded, and had those inputs.
    pub fn is_made_from(&self, inputs: Digest) -> bool {
        self.records.last().is_some_and(|last| last.is_deployed_as(&description(inputs)))
    }

    /// Returns the hook that Helm is waiting for, if it is at work.
    pub fn running_hook(&self) -> Option<String> {
        self.records.last().filter(|last| last.is_pending())?.running_hook()
    }

    /// Returns all that an upgrade or an uninstall could delete.
    pub async fn objects(&self) -> Result<Vec<AddonObject>> {
        let mut all = Vec::new();
        for record in &self.records {
            all.extend(objects::listed(record.manifest().as_bytes(), self.namespace)?);
        }
        Objects::new(self.client).resolve(&mut all).await?;
        all.sort();
        all.dedup();
        Ok(all)
    }

    /// Applies its objects again, and returns the first that is not ready.
    pub async fn undo_drift(&self) -> Result<Option<String>> {
        let Some(last) = self.records.last() else { return Ok(None) };
        drift::undo(self.client, self.name, self.namespace, last.manifest()).await
    }

    /// Those in `spare` stay even if they leave the release. Those in `take_over` exist already.
    pub async fn upgrade(
        self,
        jail: &Jail,
        material: &Material,
        inputs: Digest,
        spare: &[AddonObject],
        take_over: &[AddonObject],
    ) -> Result<()> {
        // This can fail, and so it comes before anything in the cluster is changed.
        let mut args = Vec::from(UPGRADE.map(String::from));
        args.push(format!("--description={}", description(inputs)));
        args.extend(material.lay_out(jail)?);

        if let Some(abandoned) = self.records.last().filter(|last| last.is_pending()) {
            // Its Helm ended with the last manager, and no other would go on from there.
            let secrets = Api::<Secret>::namespaced(self.client.clone(), self.namespace);
            ignore_not_found(secrets.delete(&abandoned.name(), &DeleteParams::default()).await)?;
        }
        let mut objects = Objects::new(self.client);
        let mut protected = Vec::new();
        for object in spare {
            if objects.protect(object).await? {
                protected.push(object);
            }
        }
        for object in take_over {
            objects.hand_to(object, self.name, self.namespace).await?;
        }
        tracing::info!("installing add-on {}", self.name);
        let upgraded = jail.helm(&args).await;
        // Otherwise an object that was handed over could never be pruned by its new add-on.
        for object in protected {
            objects.unprotect(object).await?;
        }
        upgraded.map(drop)
    }

    pub async fn uninstall(self, jail: &Jail, spare: &[AddonObject]) -> Result<()> {
        if !spare.is_empty() {
            for record in self.records {
                record.forget(self.client, spare).await?;
            }
        }
        let args =
            ["uninstall", "--ignore-not-found", "--namespace", self.namespace, "--", self.name];
        jail.helm(&args).await.map(drop)
    }
}
