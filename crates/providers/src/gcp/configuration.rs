//! Reads gcloud's settings and the application default credentials, for `site init`.

use stockman_api::{Access, StringMap};

use super::{
    credentials::{self, File, SECRET_KEYS},
    links,
};
use crate::{
    cloud::vendor_file::{self, Ini},
    survey::{Configuration, UserEnvironment},
};

/// One of gcloud's named configurations.
struct Gcloud<'e> {
    environment: &'e UserEnvironment,
    file: Ini,
}

impl<'e> Gcloud<'e> {
    /// `profile` names one, in place of the active one.
    fn open(environment: &'e UserEnvironment, profile: Option<&str>) -> Result<Self, String> {
        let folder = credentials::gcloud_folder(environment);
        let asked = profile.or(environment.variable("CLOUDSDK_ACTIVE_CONFIG_NAME"));
        let active = environment.read_file(&folder.join("active_config"))?.unwrap_or_default();
        let name =
            asked.or(Some(plain(&active)).filter(|name| !name.is_empty())).unwrap_or("default");
        let path = folder.join("configurations").join(format!("config_{name}"));
        let text = match environment.read_file(&path)? {
            None if asked.is_some() => {
                let path = path.display();
                return Err(format!("gcloud has no configuration {name:?}: {path} is missing"));
            }
            text => text.unwrap_or_default(),
        };
        let file =
            vendor_file::ini(&text).map_err(|problem| format!("{}: {problem}", path.display()))?;
        Ok(Self { environment, file })
    }

    /// As for gcloud itself, a variable wins over the file.
    fn property(&self, section: &str, name: &str) -> Option<String> {
        let overriding = format!("CLOUDSDK_{section}_{name}").to_ascii_uppercase();
        let in_file = self.file.get(section).and_then(|settings| settings.get(name));
        let value = self.environment.variable(&overriding).or(in_file.map(String::as_str));
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    }

    fn region(&self) -> Option<String> {
        let of_zone = || Some(self.property("compute", "zone")?.rsplit_once('-')?.0.to_owned());
        self.property("compute", "region").or_else(of_zone)
    }
}

fn plain(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

pub fn read(environment: &UserEnvironment, mut access: Access) -> Result<Configuration, String> {
    // The profile has done its work once the Site has the project and the region.
    let gcloud = Gcloud::open(environment, access.profile.take().as_deref())?;
    access.region = access.region.or_else(|| gcloud.region());
    access.endpoint =
        access.endpoint.or_else(|| gcloud.property("api_endpoint_overrides", "compute"));
    access.project = (access.project)
        .or_else(|| environment.variable("GOOGLE_CLOUD_PROJECT").map(str::to_owned))
        .or_else(|| gcloud.property("core", "project"));

    let mut secret = StringMap::new();
    let mut source = "the service account of the manager's instance".to_owned();
    if !access.instance_metadata {
        let path = credentials::default_file(environment);
        source = path.display().to_string();
        let text = environment.read_file(&path)?.ok_or_else(|| {
            let fix = "set GOOGLE_APPLICATION_CREDENTIALS to a service account's key, or run `gcloud auth application-default login`";
            format!("no Google credentials are at {source}; {fix}")
        })?;
        let file = File::parse(&text).map_err(|problem| format!("{source} {problem}"))?;
        let login = access.endpoints.login.take();
        access.endpoints.login = login.or(file.unusual_token_url().map(str::to_owned));
        access.project = access.project.or(file.project_id).or(file.quota_project_id);
        if access.project.is_none() {
            return Err(
                "no project is set; give --project, or run `gcloud config set project PROJECT`"
                    .to_owned(),
            );
        }
        secret.insert(SECRET_KEYS[0].to_owned(), plain(&text).to_owned());
    }
    if !access.region.as_deref().is_some_and(links::is_name) {
        let fix = "give --region, or run `gcloud config set compute/region REGION`";
        return Err(format!("no region like us-central1 is set; {fix}"));
    }
    Ok(Configuration { source, access, secret })
}
