//! For `site init`: finds one cloud's settings where the `openstack` command would.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};
use stockman_api::{Access, StringMap, validation::suggest};

use super::clouds_yaml;
use crate::{
    cloud::vendor_file,
    survey::{Configuration, UserEnvironment},
};

/// The settings under `auth` that Stockman logs in with. No other goes into the Secret.
const AUTH_KEYS: [&str; 18] = [
    "auth_url",
    "user_id",
    "username",
    "password",
    "user_domain_id",
    "user_domain_name",
    "project_id",
    "project_name",
    "tenant_id",
    "tenant_name",
    "project_domain_id",
    "project_domain_name",
    "domain_id",
    "domain_name",
    "default_domain",
    "application_credential_id",
    "application_credential_name",
    "application_credential_secret",
];
const AUTH_TYPES: [&str; 3] = ["password", "v3password", "v3applicationcredential"];
/// The name, in the Secret, of a cloud that variables describe.
const UNNAMED: &str = "openstack";

/// One cloud's settings, with those under `auth` among the rest.
type Settings = BTreeMap<String, String>;

/// The entries of one file, by their names.
struct File {
    path: PathBuf,
    text: String,
    entries: Map<String, Value>,
}

struct Cloud {
    name: String,
    source: String,
    settings: Settings,
}

pub fn read(environment: &UserEnvironment, mut access: Access) -> Result<Configuration, String> {
    let named = access.profile.as_deref().or(variable(environment, "OS_CLOUD"));
    let Cloud { name, source, settings } = match named {
        None if variable(environment, "OS_AUTH_URL").is_some() => from_variables(environment),
        _ => from_files(environment, named)?,
    };
    refuse_unsupported(&settings).map_err(|problem| format!("{source}: {problem}"))?;

    let region = variable(environment, "OS_REGION_NAME").map(str::to_owned);
    access.region = access.region.or(region).or(settings.get("region_name").cloned());
    let auth: BTreeMap<&String, &String> =
        settings.iter().filter(|(key, _)| AUTH_KEYS.contains(&key.as_str())).collect();
    let mut entry = json!({ "auth": auth });
    if let Some(region) = &access.region {
        entry["region_name"] = json!(region);
    }
    if let Some(interface) = settings.get("interface").or(settings.get("endpoint_type")) {
        entry["interface"] = json!(interface.trim_end_matches("URL"));
    }
    // JSON is YAML, and keeps a password that looks like a number a text.
    let file = format!("{:#}\n", json!({ "clouds": { &name: entry } }));
    let mut secret = StringMap::from([("clouds.yaml".to_owned(), file)]);
    if let Some(path) = settings.get("cacert") {
        let authority = fs_err::read_to_string(environment.path(path))
            .map_err(|error| format!("{source}: cacert: {error}"))?;
        secret.insert("cacert".to_owned(), authority.trim_start_matches('\u{feff}').to_owned());
    }
    access.profile = Some(name);

    if let Some(key) = clouds_yaml::missing_key(&access, &secret) {
        let variable = format!("OS_{}", key.to_uppercase());
        return Err(format!("{source}: auth.{key} is missing; add it, or set {variable}"));
    }
    Ok(Configuration { source, access, secret })
}

/// A password may end in a space, so only the carriage return that an openrc with CRLF leaves is cut.
fn variable<'e>(environment: &'e UserEnvironment, name: &str) -> Option<&'e str> {
    let value = environment.variables.get(name)?.trim_end_matches('\r');
    (!value.is_empty()).then_some(value)
}

fn variables(environment: &UserEnvironment) -> Settings {
    let setting = |name: &String| {
        Some((name.strip_prefix("OS_")?.to_lowercase(), variable(environment, name)?.to_owned()))
    };
    environment.variables.keys().filter_map(setting).collect()
}

fn from_variables(environment: &UserEnvironment) -> Cloud {
    let source = "the OS_* variables".to_owned();
    Cloud { name: UNNAMED.to_owned(), source, settings: variables(environment) }
}

fn from_files(environment: &UserEnvironment, named: Option<&str>) -> Result<Cloud, String> {
    let clouds = find(environment, "clouds", Some("OS_CLIENT_CONFIG_FILE"), "clouds")?;
    let secure = find(environment, "secure", Some("OS_CLIENT_SECURE_FILE"), "clouds")?;
    let files: Vec<File> = clouds.into_iter().chain(secure).collect();
    let Some(File { path, .. }) = files.first() else {
        let folders: Vec<String> =
            folders(environment).iter().map(|folder| folder.display().to_string()).collect();
        return Err(format!(
            "there is no clouds.yaml in {}; download one from your cloud's dashboard, or source an openrc file and leave OS_CLOUD unset",
            folders.join(", ")
        ));
    };
    let path = path.display();
    let mut names: Vec<&String> = files.iter().flat_map(|file| file.entries.keys()).collect();
    names.sort();
    names.dedup();
    let name = match (named, &names[..]) {
        (Some(name), _) if names.iter().any(|known| *known == name) => name,
        (Some(name), _) => {
            return Err(format!("{path} has no cloud {name:?}; {}", suggest(name, &names)));
        }
        (None, [only]) => only.as_str(),
        (None, []) => return Err(format!("{path} has no entry under `clouds:`; add one")),
        (None, _) => {
            return Err(format!(
                "{path} has the clouds {names:?}; choose one with --profile or OS_CLOUD"
            ));
        }
    };

    let mut own = Settings::new();
    let mut paths = Vec::new();
    for file in &files {
        if let Some(entry) = file.entries.get(name) {
            clouds_yaml::ensure_read_as_typed(entry, &file.text)
                .map_err(|problem| format!("{}: {problem}", file.path.display()))?;
            own.extend(flatten(entry));
            paths.push(file.path.display().to_string());
        }
    }
    let source = format!("cloud {name:?} in {}", paths.join(" and "));
    let mut settings = match own.get("profile").or(own.get("cloud")) {
        Some(profile) => vendor_profile(environment, profile)?,
        None => Settings::new(),
    };
    settings.extend(own);
    // Many keep only the secret out of the file. With OS_AUTH_URL, though, the variables may be
    // another cloud's, whose password must not be sent to this one.
    let given = variables(environment);
    if given.get("auth_url").is_none_or(|url| settings.get("auth_url").is_none_or(|own| own == url))
    {
        for (key, value) in given {
            settings.entry(key).or_insert(value);
        }
    }
    Ok(Cloud { name: name.to_owned(), source, settings })
}

/// Empty for a profile that only the `openstack` command has built in.
fn vendor_profile(environment: &UserEnvironment, profile: &str) -> Result<Settings, String> {
    let file = find(environment, "clouds-public", None, "public-clouds")?;
    Ok(file.and_then(|file| file.entries.get(profile).map(flatten)).unwrap_or_default())
}

fn flatten(entry: &Value) -> Settings {
    let text = |value: &Value| match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    let mut settings = Settings::new();
    // Of several regions the first is the default. Each is a name, or has one.
    let region = &entry["regions"][0];
    if let Some(name) = text(region).or(text(&region["name"])) {
        settings.insert("region_name".to_owned(), name);
    }
    for (key, value) in [entry, &entry["auth"]].into_iter().filter_map(Value::as_object).flatten() {
        if let Some(value) = text(value) {
            settings.insert(key.replace('-', "_"), value);
        }
    }
    settings
}

fn refuse_unsupported(settings: &Settings) -> Result<(), String> {
    if let Some(kind) = settings.get("auth_type")
        && !AUTH_TYPES.contains(&kind.as_str())
    {
        return Err(format!(
            "Stockman cannot log in with auth_type {kind:?}; run `openstack application credential create`, and use that"
        ));
    }
    if settings.contains_key("cert") {
        return Err("Stockman cannot show a client certificate, which `cert` asks for".to_owned());
    }
    Ok(())
}

fn folders(environment: &UserEnvironment) -> Vec<PathBuf> {
    let mut all = vec![environment.working_dir.clone()];
    all.extend(
        variable(environment, "XDG_CONFIG_HOME").map(|dir| Path::new(dir).join("openstack")),
    );
    all.extend([environment.home.join(".config/openstack"), PathBuf::from("/etc/openstack")]);
    all
}

/// Reads the file that the variable names, or else the first of that stem in the usual folders.
fn find(
    environment: &UserEnvironment,
    stem: &str,
    named_by: Option<&str>,
    section: &str,
) -> Result<Option<File>, String> {
    if let Some(name) = named_by
        && let Some(path) = variable(environment, name)
    {
        let path = environment.path(path);
        let text = fs_err::read_to_string(&path).map_err(|error| format!("{name}: {error}"))?;
        return parse(path, text, section).map(Some);
    }
    for folder in folders(environment) {
        for extension in ["yaml", "yml", "json"] {
            let path = folder.join(format!("{stem}.{extension}"));
            match fs_err::read_to_string(&path) {
                Ok(text) => return parse(path, text, section).map(Some),
                // A folder that cannot be entered hides whether the file exists.
                Err(error) if error.kind() == io::ErrorKind::NotFound || !path.exists() => {}
                Err(error) => return Err(error.to_string()),
            }
        }
    }
    Ok(None)
}

fn parse(path: PathBuf, text: String, section: &str) -> Result<File, String> {
    let document =
        vendor_file::yaml(&text).map_err(|problem| format!("{} {problem}", path.display()))?;
    let entries = document[section].as_object().cloned().unwrap_or_default();
    Ok(File { path, text, entries })
}

#[cfg(test)]
#[path = "configuration_tests.rs"]
mod tests;
