//! Finds a service principal where Azure's SDKs, OpenShift's installer and the Azure CLI keep one.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stockman_api::{Access, StringMap};

use super::{
    credentials::{
        CERTIFICATE, CLIENT, CLIENT_SECRET, RESOURCE_GROUP, SUBSCRIPTION, TENANT, json_entries,
    },
    login::SOVEREIGN,
    replies::{items, text},
};
use crate::{
    cloud::vendor_file,
    survey::{Configuration, UserEnvironment},
};

/// Where it was found, and the entries for its Secret.
type Principal = (String, StringMap);

struct Reader<'a> {
    environment: &'a UserEnvironment,
    /// The Azure CLI's folder.
    dir: PathBuf,
}

impl Reader<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.environment.variable(name).map(str::to_owned)
    }

    /// `Null` if there is no such file.
    fn read_json(&self, path: &Path) -> Result<Value, String> {
        let Some(content) = self.environment.read_file(path)? else { return Ok(Value::Null) };
        serde_json::from_str(&content)
            .map_err(|error| format!("{} is not JSON, at line {}", path.display(), error.line()))
    }

    /// One that `az config set defaults.NAME` has set.
    fn default(&self, name: &str) -> Result<Option<String>, String> {
        if let Some(value) = self.variable(&format!("AZURE_DEFAULTS_{}", name.to_uppercase())) {
            return Ok(Some(value));
        }
        let path = self.dir.join("config");
        let content = self.environment.read_file(&path)?.unwrap_or_default();
        let file = vendor_file::ini(&content)
            .map_err(|problem| format!("{}: {problem}", path.display()))?;
        let value = file.get("defaults").and_then(|settings| settings.get(name));
        Ok(value.filter(|value| !value.is_empty()).cloned())
    }

    fn add_certificate(&self, entries: &mut StringMap, path: &str) -> Result<(), String> {
        let path = self.environment.path(path);
        let missing = || format!("there is no certificate at {}", path.display());
        entries.insert(
            CERTIFICATE.to_owned(),
            self.environment.read_file(&path)?.ok_or_else(missing)?,
        );
        Ok(())
    }

    fn principal_in_variables(&self) -> Result<Option<Principal>, String> {
        let mut entries = StringMap::new();
        for key in [TENANT, CLIENT, CLIENT_SECRET] {
            entries.extend(self.variable(&key.to_uppercase()).map(|value| (key.to_owned(), value)));
        }
        if !entries.contains_key(CLIENT_SECRET) {
            let Some(path) = self.variable("AZURE_CLIENT_CERTIFICATE_PATH") else {
                return Ok(None);
            };
            self.add_certificate(&mut entries, &path)?;
        }
        Ok(Some(("the AZURE_ variables".to_owned(), entries)))
    }

    fn principal_of_installer(&self) -> Result<Option<Principal>, String> {
        let path = match self.variable("AZURE_AUTH_LOCATION") {
            Some(named) => self.environment.path(&named),
            None => self.dir.join("osServicePrincipal.json"),
        };
        let entries = json_entries(&self.read_json(&path)?);
        if entries.contains_key(CLIENT_SECRET) {
            return Ok(Some((path.display().to_string(), entries)));
        }
        // The CLI's principal must not stand in for one that the user has named.
        if self.variable("AZURE_AUTH_LOCATION").is_some() || entries.contains_key(CLIENT) {
            return Err(format!(
                "{} is missing or has no clientSecret; correct it, or set AZURE_CLIENT_CERTIFICATE_PATH with the other AZURE_ variables",
                path.display()
            ));
        }
        Ok(None)
    }

    /// What `az login --service-principal` left for that subscription of the CLI's profile.
    fn principal_of_cli(&self, subscription: &Value) -> Result<Option<Principal>, String> {
        let path = self.dir.join("service_principal_entries.json");
        let file = self.read_json(&path)?;
        let is_logged_in = |entry: &&Value| entry["client_id"] == subscription["user"]["name"];
        let Some(entry) = items(&file).iter().find(is_logged_in) else { return Ok(None) };
        let mut entries = json_entries(entry);
        if !entries.contains_key(CLIENT_SECRET) {
            let Some(certificate) = entry["certificate"].as_str() else { return Ok(None) };
            self.add_certificate(&mut entries, certificate)?;
        }
        Ok(Some((path.display().to_string(), entries)))
    }

    fn principal(&self, subscription: &Value) -> Result<Principal, String> {
        let mut found = self.principal_in_variables()?;
        if found.is_none() {
            found = self.principal_of_installer()?;
        }
        if found.is_none() {
            found = self.principal_of_cli(subscription)?;
        }
        let Some((source, entries)) = found else {
            return Err(format!(
                "found no service principal in the AZURE_ variables or in {}, and a person's login cannot serve a manager; make one with `az ad sp create-for-rbac`, and set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET",
                self.dir.display()
            ));
        };
        if let Some(asked) = self.variable("AZURE_CLIENT_ID")
            && entries.get(CLIENT).is_some_and(|found| !found.eq_ignore_ascii_case(&asked))
        {
            return Err(format!(
                "AZURE_CLIENT_ID names another client than {source}; set AZURE_CLIENT_SECRET too, or unset it"
            ));
        }
        match [TENANT, CLIENT].iter().find(|key| !entries.contains_key(**key)) {
            Some(key) => Err(format!("found no {} in {source}; add it", key.to_uppercase())),
            None => Ok((source, entries)),
        }
    }
}

pub fn read(environment: &UserEnvironment, mut access: Access) -> Result<Configuration, String> {
    let mut reader = Reader { environment, dir: environment.home.join(".azure") };
    if let Some(dir) = reader.variable("AZURE_CONFIG_DIR") {
        reader.dir = environment.path(&dir);
    }
    let asked = access.subscription.take().or_else(|| reader.variable("AZURE_SUBSCRIPTION_ID"));
    let profile = reader.read_json(&reader.dir.join("azureProfile.json"))?;
    let is_meant = |entry: &&Value| match &asked {
        Some(asked) => text(&entry["id"]).eq_ignore_ascii_case(asked) || entry["name"] == **asked,
        None => entry["isDefault"] == true,
    };
    let known = items(&profile["subscriptions"]).iter().find(is_meant).unwrap_or(&Value::Null);
    let known_id = known["id"].as_str().map(str::to_owned);

    let (source, mut secret) = if access.instance_metadata {
        let client = reader.variable("AZURE_CLIENT_ID").map(|id| (CLIENT.to_owned(), id));
        ("this machine's managed identity".to_owned(), client.into_iter().collect())
    } else {
        reader.principal(known)?
    };
    let principals_own = secret.remove(SUBSCRIPTION);
    let subscription = match asked {
        Some(asked) => known_id.or(Some(asked)),
        None => principals_own.or(known_id),
    };
    access.subscription = Some(subscription.ok_or("found no subscription; give --subscription")?);
    if access.region.is_none() {
        let location = reader.default("location")?;
        access.region = location.map(|name| name.replace(' ', "").to_lowercase());
    }
    if let Some(cloud) = SOVEREIGN.iter().find(|cloud| known["environmentName"] == cloud.name) {
        access.endpoint.get_or_insert_with(|| cloud.endpoint.to_owned());
    }
    if access.endpoints.login.is_none() {
        let with_scheme =
            |host: String| if host.contains("://") { host } else { format!("https://{host}") };
        access.endpoints.login = reader.variable("AZURE_AUTHORITY_HOST").map(with_scheme);
    }
    secret.extend(reader.default("group")?.map(|group| (RESOURCE_GROUP.to_owned(), group)));
    Ok(Configuration { source, access, secret })
}
