//! Helm's records of a release: a Secret for each revision, with the manifests that it applied.

use std::io::{Read, Write};

use base64::prelude::*;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};
use stockman_api::{AddonObject, manifest};

use crate::{
    error::{Cause, Error, Result},
    objects,
};

const KEY: &str = "release";
/// A record comes from the cluster, and a megabyte can unpack to a thousand.
const LARGEST_UNPACKED: u64 = 64 << 20;

pub struct ReleaseRecord {
    secret: Secret,
    release: Value,
}

impl ReleaseRecord {
    fn decode(secret: Secret) -> std::result::Result<Self, Cause> {
        let text = secret.data.as_ref().and_then(|data| data.get(KEY)).ok_or("it is empty")?;
        let packed = BASE64_STANDARD.decode(&text.0)?;
        let mut unpacked = Vec::new();
        GzDecoder::new(&packed[..]).take(LARGEST_UNPACKED).read_to_end(&mut unpacked)?;
        Ok(Self { release: serde_json::from_slice(&unpacked)?, secret })
    }

    pub fn name(&self) -> String {
        self.secret.name_any()
    }

    pub fn manifest(&self) -> &str {
        self.release["manifest"].as_str().unwrap_or_default()
    }

    fn status(&self) -> &str {
        self.release["info"]["status"].as_str().unwrap_or_default()
    }

    pub fn is_pending(&self) -> bool {
        self.status().starts_with("pending")
    }

    pub fn running_hook(&self) -> Option<String> {
        let mut hooks = self.release["hooks"].as_array()?.iter();
        let hook = hooks.find(|hook| hook["last_run"]["phase"] == "Running")?;
        Some(format!("{}/{}", hook["kind"].as_str()?.to_lowercase(), hook["name"].as_str()?))
    }

    pub fn is_deployed_as(&self, description: &str) -> bool {
        self.status() == "deployed" && self.release["info"]["description"] == description
    }

    /// An uninstall deletes all that the last record lists, and heeds no annotation in the cluster.
    pub async fn forget(mut self, client: &Client, spared: &[AddonObject]) -> Result<()> {
        let namespace = self.secret.namespace().unwrap_or_default();
        let mut listed =
            manifest::values_as_kubectl(self.manifest().as_bytes()).map_err(Error::manifests)?;
        listed.retain(|object| {
            !spared.iter().any(|kept| kept.is(&objects::identify(object, &namespace)))
        });
        let manifest: String = listed.iter().map(|object| format!("---\n{object}\n")).collect();
        self.release["manifest"] = json!(manifest);
        // A chart's hooks may wipe, as it is uninstalled, the very data that is to stay.
        self.release["hooks"] = json!([]);

        let mut packed = GzEncoder::new(Vec::new(), Compression::best());
        packed.write_all(self.release.to_string().as_bytes())?;
        let text = ByteString(BASE64_STANDARD.encode(packed.finish()?).into());
        self.secret.data = Some([(KEY.to_owned(), text)].into());
        let secrets = Api::<Secret>::namespaced(client.clone(), &namespace);
        secrets.replace(&self.name(), &PostParams::default(), &self.secret).await?;
        Ok(())
    }
}

/// The records that Helm would act on, oldest first: the last that was deployed, and any since.
pub async fn current(client: &Client, name: &str, namespace: &str) -> Result<Vec<ReleaseRecord>> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let of_release =
        ListParams::default().labels(&format!("owner=helm,name={name},status!=superseded"));
    let mut records = Vec::new();
    for secret in secrets.list(&of_release).await? {
        let name = secret.name_any();
        records.push(
            ReleaseRecord::decode(secret)
                .map_err(|source| Error::DamagedRecord { name, source })?,
        );
    }
    records.sort_by_key(|record| record.release["version"].as_u64());
    let deployed = records.iter().rposition(|record| record.status() == "deployed");
    Ok(records.split_off(deployed.unwrap_or(0)))
}
