//! For `site init`: the variables and the two files that the AWS CLI reads.

use std::path::PathBuf;

use stockman_api::{Access, StringMap};

use super::credentials::SECRET_SETTINGS;
use crate::{
    cloud::vendor_file::{self, Ini},
    survey::{Configuration, UserEnvironment},
};

const KEY_ID: &str = "aws_access_key_id";
const SECRET_KEY: &str = "aws_secret_access_key";
const SESSION_TOKEN: &str = "aws_session_token";
/// With one of these, a profile's keys come from a program or a file, which a Secret cannot name.
const ON_THIS_HOST: [&str; 6] = [
    "credential_process",
    "credential_source",
    "login_session",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

struct Profiles {
    config: Ini,
    credentials: Ini,
    /// Their paths, for messages.
    place: String,
}

pub fn read(environment: &UserEnvironment, mut access: Access) -> Result<Configuration, String> {
    let variable = |name: &str| environment.variable(name).map(str::to_owned);
    let profiles = Profiles::read(environment)?;
    let asked = access.profile.take();
    let named = asked.clone().or(variable("AWS_PROFILE"));
    let name = named.as_deref().unwrap_or("default");
    let profile = profiles.settings(name);
    let setting = |variable_name, key| variable(variable_name).or(profile.get(key).cloned());

    access.region =
        access.region.or(variable("AWS_REGION")).or(setting("AWS_DEFAULT_REGION", "region"));
    // A flag's endpoint wins over all of the configuration's, those of single services too.
    if access.endpoint.is_none() {
        access.endpoint = setting("AWS_ENDPOINT_URL", "endpoint_url");
        for (url, service) in [
            (&mut access.endpoints.ec2, "EC2"),
            (&mut access.endpoints.sts, "STS"),
            (&mut access.endpoints.elasticloadbalancing, "ELASTIC_LOAD_BALANCING_V2"),
        ] {
            *url = url.take().or(variable(&format!("AWS_ENDPOINT_URL_{service}")));
        }
    }

    let in_variables: StringMap = [KEY_ID, SECRET_KEY, SESSION_TOKEN]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), variable(&key.to_uppercase())?)))
        .collect();
    let (mut source, mut secret) = if access.instance_metadata {
        ("the role of this instance".to_owned(), StringMap::new())
    } else if asked.is_none() && has_keys(&in_variables) {
        ("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".to_owned(), in_variables)
    } else {
        let secret = profiles.secret(name)?;
        // Keys alone need no profile, and a file or the manager's own files do.
        access.profile = (!has_keys(&secret)).then(|| name.to_owned());
        (format!("profile {name} in {}", profiles.place), secret)
    };
    if secret.iter().any(|(key, text)| key == SESSION_TOKEN || text.contains(SESSION_TOKEN)) {
        source += ". These keys are temporary, and the Site stops working when they expire";
    }
    // A Site with a Secret takes its keys from nowhere else, so the CA cannot be all that one holds.
    if let Some(path) = setting("AWS_CA_BUNDLE", "ca_bundle").filter(|_| !secret.is_empty()) {
        let missing = || format!("the CA bundle {path} does not exist");
        let text = environment.read_file(&environment.path(&path))?.ok_or_else(missing)?;
        secret.insert("ca.crt".to_owned(), text);
    }
    Ok(Configuration { source, access, secret })
}

fn has_keys(settings: &StringMap) -> bool {
    settings.contains_key(KEY_ID) && settings.contains_key(SECRET_KEY)
}

impl Profiles {
    fn read(environment: &UserEnvironment) -> Result<Self, String> {
        let path = |variable: &str, usual: &str| match environment.variable(variable) {
            Some(path) => environment.path(path),
            None => environment.home.join(".aws").join(usual),
        };
        let config = path("AWS_CONFIG_FILE", "config");
        let credentials = path("AWS_SHARED_CREDENTIALS_FILE", "credentials");
        let parse = |path: &PathBuf| {
            let text = environment.read_file(path)?.unwrap_or_default();
            vendor_file::ini(&text).map_err(|problem| format!("{}: {problem}", path.display()))
        };
        Ok(Self {
            config: parse(&config)?,
            credentials: parse(&credentials)?,
            place: format!("{} and {}", credentials.display(), config.display()),
        })
    }

    /// Empty if neither file has that profile. The credentials file wins.
    fn settings(&self, name: &str) -> StringMap {
        let sections = [
            self.config.get(name).filter(|_| name == "default"),
            self.config.get(&format!("profile {name}")),
            self.credentials.get(name),
        ];
        let pairs = sections.into_iter().flatten().flatten();
        let set = pairs.filter(|(_, value)| !value.is_empty());
        set.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// It holds no other profile than those that this one needs. It is empty if the keys can only
    /// be had on this host.
    fn secret(&self, name: &str) -> Result<StringMap, String> {
        let mut chain: Vec<(String, StringMap)> = Vec::new();
        let mut next = Some(name.to_owned());
        while let Some(name) = next.filter(|name| chain.iter().all(|(seen, _)| seen != name)) {
            let mut settings = self.settings(&name);
            if settings.contains_key("mfa_serial") && settings.contains_key("role_arn") {
                return Err(format!(
                    "profile {name} asks for an MFA code, which the manager cannot give; choose another --profile"
                ));
            }
            let is_usable = has_keys(&settings) && !settings.contains_key("role_arn");
            if !is_usable && ON_THIS_HOST.iter().any(|key| settings.contains_key(*key)) {
                return Ok(StringMap::new());
            }
            settings.retain(|key, _| SECRET_SETTINGS.contains(&key.as_str()));
            // A source profile's keys are used as they are, even if it names a role too.
            let is_last = is_usable || has_keys(&settings) && !chain.is_empty();
            next = settings.get("source_profile").filter(|_| !is_last).cloned();
            if next.is_none() && !has_keys(&settings) {
                return Err(format!(
                    "profile {name} has no keys in {}; run `aws configure`, pass --profile, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                    self.place
                ));
            }
            chain.push((name, settings));
        }
        match &chain[..] {
            [(_, only)] if !only.contains_key("role_arn") => Ok(only.clone()),
            _ => Ok([("credentials".to_owned(), credentials_file(&chain))].into()),
        }
    }
}

fn credentials_file(profiles: &[(String, StringMap)]) -> String {
    let mut text = String::new();
    for (name, settings) in profiles {
        text += &format!("[{name}]\n");
        text.extend(settings.iter().map(|(key, value)| format!("{key} = {value}\n")));
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::strings;

    const CONFIG: &str = "\u{feff}[default]\r\nregion = north\r\ns3 =\r\n  endpoint_url = https://s3.test\r\n\r\n\
        [profile admin]\r\nregion=south\r\nrole_arn = arn\r\nsource_profile = default\r\noutput = json\r\n\
        [profile sso]\r\nsso_session = work\r\n[profile via-sso]\r\nrole_arn = arn\r\nsource_profile = sso\r\n\
        [profile mfa]\r\nrole_arn = arn\r\nmfa_serial = 1\r\nsource_profile = default\r\n";
    const CREDENTIALS: &str = "# ours\n[default]\naws_access_key_id = A\naws_secret_access_key = a/+=\n\
        [other]\naws_access_key_id = B\naws_secret_access_key = b\naws_session_token = t\n";

    fn configured(variables: StringMap, profile: Option<&str>) -> Result<Configuration, String> {
        let home = tempfile::tempdir().unwrap();
        for (name, text) in [("config", CONFIG), ("credentials", CREDENTIALS), ("ca.pem", "PEM")] {
            stockman_disk::write(&home.path().join(".aws").join(name), text).unwrap();
        }
        let home = home.path().to_owned();
        let environment = UserEnvironment { variables, home, ..UserEnvironment::default() };
        read(&environment, Access { profile: profile.map(str::to_owned), ..Access::default() })
    }

    fn found(variables: StringMap, profile: Option<&str>) -> Value {
        let configuration = configured(variables, profile).unwrap();
        json!([configuration.access, configuration.secret])
    }

    #[test]
    fn the_secret_holds_only_what_the_chosen_profile_needs() {
        let keys = json!({ KEY_ID: "A", SECRET_KEY: "a/+=" });
        assert_eq!(found(strings([]), None), json!([{ "region": "north" }, keys]));
        let file = "[admin]\nrole_arn = arn\nsource_profile = default\n\
            [default]\naws_access_key_id = A\naws_secret_access_key = a/+=\n";
        assert_eq!(
            found(strings([("AWS_PROFILE", "admin")]), None),
            json!([{ "region": "south", "profile": "admin" }, { "credentials": file }])
        );
        for name in ["sso", "via-sso"] {
            assert_eq!(found(strings([]), Some(name)), json!([{ "profile": name }, {}]));
        }
        assert!(configured(strings([]), Some("other")).unwrap().source.contains("temporary"));
    }

    #[test]
    fn a_flag_wins_over_a_variable_and_that_over_a_file() {
        let variables = strings([
            ("AWS_ACCESS_KEY_ID", "V"),
            ("AWS_SECRET_ACCESS_KEY", "v\n"),
            ("AWS_SESSION_TOKEN", ""),
            ("AWS_DEFAULT_REGION", "east"),
            ("AWS_ENDPOINT_URL_STS", "https://sts.test"),
            ("AWS_CA_BUNDLE", "~/.aws/ca.pem"),
        ]);
        let access = json!({ "region": "east", "endpoints": { "sts": "https://sts.test" } });
        let secret = json!({ KEY_ID: "V", SECRET_KEY: "v", "ca.crt": "PEM" });
        assert_eq!(found(variables.clone(), None), json!([access, secret]));
        assert_eq!(found(variables, Some("other"))[1][KEY_ID], "B");
    }

    #[test]
    fn a_profile_that_the_manager_cannot_use_is_named() {
        for (profile, message) in [("none", "profile none has no keys in /"), ("mfa", "MFA code")] {
            let error = configured(strings([]), Some(profile)).err().unwrap();
            assert!(error.contains(message), "{error}");
        }
    }
}
