//! A user's files and variables, as `site init` reads them.

use tempfile::TempDir;

use super::*;
use crate::testing::strings;

const CLOUDS: &str = "\
clouds:
  ours:
    auth: {auth_url: 'https://ours.example', username: me, project-name: shop, token: unused}
    regions: [{name: east}, west]
    interface: internalURL
    cacert: ~/ca.pem
  theirs:
    profile: vendor
    auth: {application_credential_id: i, application_credential_secret: other-hush}
";
const SECURE: &str = "clouds: {ours: {auth: {password: hush}}}";
const AT_HOME: &str = ".config/openstack/clouds.yaml";

fn read_with<const N: usize>(
    files: &[(&str, &str)],
    variables: [(&str, &str); N],
    access: Access,
) -> Result<Configuration, String> {
    let home = TempDir::new().unwrap();
    for (name, text) in [("ca.pem", "PEM")].iter().chain(files) {
        let path = home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let environment = UserEnvironment {
        variables: strings(variables),
        home: home.path().to_owned(),
        working_dir: home.path().join("work"),
    };
    read(&environment, access)
}

fn clouds(configuration: &Configuration) -> Value {
    configuration.secret["clouds.yaml"].parse::<Value>().unwrap()["clouds"].take()
}

#[test]
fn only_the_chosen_cloud_goes_into_the_secret_with_its_password_and_authority() {
    let from_windows = format!("\u{feff}{}", CLOUDS.replace('\n', "\r\n"));
    for text in [CLOUDS, &from_windows] {
        let files = [(AT_HOME, text), (".config/openstack/secure.yaml", SECURE)];
        let found = read_with(&files, [("OS_CLOUD", "ours")], Access::default()).unwrap();
        let auth = json!({ "auth_url": "https://ours.example", "username": "me", "password": "hush", "project_name": "shop" });
        let entry = json!({ "auth": auth, "region_name": "east", "interface": "internal" });
        assert_eq!(clouds(&found), json!({ "ours": entry }));
        assert_eq!(found.secret["cacert"], "PEM");
        assert_eq!(
            (found.access.profile.unwrap(), found.access.region.unwrap()),
            ("ours".into(), "east".into())
        );
        assert!(found.source.contains("clouds.yaml and ") && found.source.ends_with("secure.yaml"));
    }
}

#[test]
fn flags_win_over_variables_and_the_working_directory_over_the_home() {
    let vendors = "public-clouds: {vendor: {auth: {auth_url: 'https://vendor.example'}}}";
    let files =
        [(AT_HOME, "broken: ["), ("work/clouds.yml", CLOUDS), ("work/clouds-public.yaml", vendors)];
    let access = Access {
        profile: Some("theirs".into()),
        region: Some("north".into()),
        ..Access::default()
    };
    let found =
        read_with(&files, [("OS_CLOUD", "ours"), ("OS_REGION_NAME", "west")], access).unwrap();
    assert_eq!(clouds(&found)["theirs"]["auth"]["auth_url"], "https://vendor.example");
    assert_eq!(found.access.region.unwrap(), "north");

    let variables = [
        ("OS_CLIENT_CONFIG_FILE", "~/one.yaml"),
        ("OS_PASSWORD", "hush"),
        ("OS_REGION_NAME", "west"),
    ];
    let one = CLOUDS.split("  theirs").next().unwrap();
    let found =
        read_with(&[("one.yaml", one), (AT_HOME, CLOUDS)], variables, Access::default()).unwrap();
    assert_eq!(clouds(&found)["ours"]["auth"]["password"], "hush");
    assert_eq!(found.access.region.unwrap(), "west");
}

#[test]
fn an_openrc_needs_no_file() {
    let variables = [
        ("OS_AUTH_URL", "https://rc.example/v3\r"),
        ("OS_USERNAME", "me"),
        ("OS_PASSWORD", "007"),
        ("OS_PROJECT_ID", "p"),
        ("OS_USER_DOMAIN_NAME", "Default"),
        ("OS_PROJECT_DOMAIN_ID", ""),
        ("OS_IDENTITY_API_VERSION", "3"),
    ];
    let found = read_with(&[(AT_HOME, CLOUDS)], variables, Access::default()).unwrap();
    let auth = json!({ "auth_url": "https://rc.example/v3", "username": "me", "password": "007", "project_id": "p", "user_domain_name": "Default" });
    assert_eq!(clouds(&found), json!({ "openstack": { "auth": auth } }));
    let entry = clouds_yaml::entry(&found.access, &found.secret).unwrap();
    let request = json!(entry.auth.token_request().unwrap());
    assert_eq!(request["auth"]["identity"]["password"]["user"]["password"], "007");
}

#[test]
fn a_mistake_says_what_to_set_and_quotes_no_secret() {
    let none = ("OS_CLOUD", "");
    let ours = ("OS_CLOUD", "ours");
    let url = ("OS_AUTH_URL", "https://rc.example");
    let cases = [
        (CLOUDS, [none, none], "choose one with --profile or OS_CLOUD"),
        (CLOUDS, [("OS_CLOUD", "our"), url], "has no cloud \"our\""),
        (CLOUDS, [ours, ours], "auth.password is missing; add it, or set OS_PASSWORD"),
        (CLOUDS, [("OS_CLOUD", "theirs"); 2], "auth.auth_url is missing"),
        (CLOUDS, [url, ("OS_AUTH_TYPE", "v3oidcpassword")], "application credential create"),
        (CLOUDS, [url, ("OS_APPLICATION_CREDENTIAL_ID", "i")], "OS_APPLICATION_CREDENTIAL_SECRET"),
        (CLOUDS, [url, ("OS_CACERT", "absent.pem")], "absent.pem"),
        (CLOUDS, [url, ("OS_CERT", "me.pem")], "client certificate"),
        (CLOUDS, [ours, ("OS_CLIENT_CONFIG_FILE", "absent.yaml")], "OS_CLIENT_CONFIG_FILE"),
        ("clouds: {ours: {auth: {password: 'hush", [ours, ours], "clouds.yaml is not YAML at line"),
        ("clouds: {ours: {auth: {password: 0123}}}", [ours, ours], "auth.password is not read as"),
        ("# Nothing yet.", [("OS_CLOUD", ""); 2], "has no entry under"),
    ];
    for (text, variables, cause) in cases {
        let problem = read_with(&[(AT_HOME, text)], variables, Access::default()).err().unwrap();
        assert!(problem.contains(cause) && !problem.contains("hush"), "{problem}");
    }
    // That password is for another cloud.
    let variables = [ours, url, ("OS_PASSWORD", "hush")];
    let problem = read_with(&[(AT_HOME, CLOUDS)], variables, Access::default()).err().unwrap();
    assert!(problem.contains("auth.password is missing"), "{problem}");
}
