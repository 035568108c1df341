//! For `site init`: the variables that Nutanix's Terraform, Ansible and Cluster API providers read.

use std::path::PathBuf;

use base64::prelude::*;
use serde_json::Value;
use stockman_api::{Access, StringMap};
use url::Url;

use super::credentials::{API_KEY, CA, PASSWORD, USERNAME, entry};
use crate::{
    cloud::vendor_file,
    survey::{Configuration, UserEnvironment},
};

const DEFAULT_PORT: &str = "9440";
const TRUST_BUNDLE: &str = "NUTANIX_ADDITIONAL_TRUST_BUNDLE";

pub fn read(environment: &UserEnvironment, mut access: Access) -> Result<Configuration, String> {
    let (source, variables, mut secret) = first_source(environment)?;
    if access.endpoint.is_none() {
        access.endpoint = endpoint(&variables).map_err(|fix| format!("{source}: {fix}"))?;
    }
    if let Some(bundle) = entry(&variables, TRUST_BUNDLE) {
        secret.insert(CA.to_owned(), pem(bundle).map_err(|fix| format!("{source}: {fix}"))?);
    }
    Ok(Configuration { source, access, secret })
}

/// The first place that has credentials gives everything, so they go to no other place's endpoint.
fn first_source(environment: &UserEnvironment) -> Result<(String, StringMap, StringMap), String> {
    if let Some(secret) = secret(&environment.variables) {
        return Ok(("the NUTANIX_ variables".to_owned(), environment.variables.clone(), secret));
    }
    let config_home = environment
        .variable("XDG_CONFIG_HOME")
        .map_or_else(|| environment.home.join(".config"), PathBuf::from);
    let files = [config_home.join("cluster-api"), environment.home.join(".cluster-api")]
        .map(|folder| folder.join("clusterctl.yaml"));
    for file in &files {
        let Some(text) = environment.read_file(file)? else { continue };
        let source = file.display().to_string();
        let document = vendor_file::yaml(&text).map_err(|problem| format!("{source} {problem}"))?;
        let settings = document.as_object().into_iter().flatten();
        let own = settings
            .filter(|(name, _)| name.starts_with("NUTANIX_") && *name != "NUTANIX_INSECURE");
        if let Some(name) = vendor_file::misread_key(own, &text) {
            return Err(format!("{source}: {name} is not read as text; put quotes around it"));
        }
        let variables = variables_of(&document);
        if let Some(secret) = secret(&variables) {
            return Ok((source, variables, secret));
        }
    }
    Err(format!(
        "no Nutanix credentials are in the environment, {} or {}; set NUTANIX_ENDPOINT, and either NUTANIX_USERNAME and NUTANIX_PASSWORD or NUTANIX_API_KEY",
        files[0].display(),
        files[1].display()
    ))
}

fn variables_of(document: &Value) -> StringMap {
    let fields = document.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    fields.map(|(name, value)| (name.clone(), text(value))).collect()
}

fn secret(variables: &StringMap) -> Option<StringMap> {
    let entries = match entry(variables, "NUTANIX_API_KEY") {
        Some(key) => vec![(API_KEY, key)],
        None => {
            let user = entry(variables, "NUTANIX_USERNAME").or(entry(variables, "NUTANIX_USER"))?;
            vec![(USERNAME, user), (PASSWORD, entry(variables, "NUTANIX_PASSWORD")?)]
        }
    };
    Some(entries.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// The variable usually holds a bare host name. A URL is taken as it is.
fn endpoint(variables: &StringMap) -> Result<Option<String>, String> {
    let host = entry(variables, "NUTANIX_ENDPOINT").or(entry(variables, "NUTANIX_HOST"));
    let Some(host) = host.map(str::trim) else { return Ok(None) };
    let port = entry(variables, "NUTANIX_PORT").unwrap_or(DEFAULT_PORT).trim();
    let has_port = host.rsplit_once(':').is_some_and(|(_, last)| last.parse::<u16>().is_ok());
    let text = match (host.contains("://"), has_port) {
        (true, _) => host.to_owned(),
        (false, true) => format!("https://{host}"),
        (false, false) => format!("https://{host}:{port}"),
    };
    match Url::parse(&text) {
        Ok(_) => Ok(Some(text)),
        Err(error) => Err(format!("NUTANIX_ENDPOINT and NUTANIX_PORT make no URL: {error}")),
    }
}

/// Cluster API wants the bundle in base64, and the other clients as it is.
fn pem(bundle: &str) -> Result<String, String> {
    let decoded = BASE64_STANDARD.decode(bundle.split_whitespace().collect::<String>()).ok();
    let text = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
    let text = text.unwrap_or_else(|| bundle.to_owned());
    if !text.contains("-----BEGIN CERTIFICATE-----") {
        return Err(format!("{TRUST_BUNDLE} must hold PEM certificates, as they are or in base64"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::strings;

    const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";

    fn read_from(variables: StringMap, file: &str) -> Result<(String, StringMap), String> {
        let home = tempfile::tempdir().unwrap();
        fs_err::create_dir(home.path().join(".cluster-api")).unwrap();
        fs_err::write(home.path().join(".cluster-api/clusterctl.yaml"), file).unwrap();
        let environment =
            UserEnvironment { variables, home: home.path().into(), ..UserEnvironment::default() };
        let found = read(&environment, Access::default())?;
        Ok((found.access.endpoint.unwrap_or_default(), found.secret))
    }

    #[test]
    fn the_variables_come_before_clusterctls_file_and_are_not_mixed_with_it() {
        let file = format!(
            "\u{feff}NUTANIX_ENDPOINT: file.test\r\nNUTANIX_PORT: 443\r\nNUTANIX_USER: me\r\nNUTANIX_PASSWORD: word\r\n{TRUST_BUNDLE}: {}\r\n",
            BASE64_STANDARD.encode(PEM)
        );
        let secret = strings([(USERNAME, "me"), (PASSWORD, "word"), (CA, PEM)]);
        let found = read_from(strings([("NUTANIX_HOST", "other.test")]), &file);
        assert_eq!(found, Ok(("https://file.test:443".to_owned(), secret)));

        for (host, url) in [
            ("pc.test", "https://pc.test:9440"),
            ("pc.test:1", "https://pc.test:1"),
            ("https://pc.test", "https://pc.test"),
        ] {
            let variables = [("NUTANIX_HOST", host), ("NUTANIX_API_KEY", "k"), (TRUST_BUNDLE, PEM)];
            let secret = strings([(API_KEY, "k"), (CA, PEM)]);
            assert_eq!(read_from(strings(variables), &file), Ok((url.to_owned(), secret)));
        }
        let (endpoint, _) = read_from(strings([("NUTANIX_API_KEY", "k")]), &file).unwrap();
        assert_eq!(endpoint, "");
    }

    #[test]
    fn an_endpoint_that_the_user_gave_wins() {
        let variables = strings([("NUTANIX_ENDPOINT", "pc.test"), ("NUTANIX_API_KEY", "k")]);
        let access = Access { endpoint: Some("https://flag.test".to_owned()), ..Access::default() };
        let environment = UserEnvironment { variables, ..UserEnvironment::default() };
        assert_eq!(read(&environment, access.clone()).unwrap().access, access);
    }

    #[test]
    fn an_error_says_where_it_looked_and_quotes_nothing() {
        let problem = read_from(StringMap::new(), "").unwrap_err();
        assert!(problem.contains(".config/cluster-api/clusterctl.yaml"), "{problem}");
        let problem = read_from(StringMap::new(), "NUTANIX_PASSWORD: [hunter2").unwrap_err();
        assert!(problem.contains("clusterctl.yaml is not YAML at line"), "{problem}");
        assert!(!problem.contains("hunter2"), "{problem}");
        let problem = read_from(StringMap::new(), "NUTANIX_PASSWORD: 0123").unwrap_err();
        assert!(problem.ends_with("NUTANIX_PASSWORD is not read as text; put quotes around it"));
    }
}
