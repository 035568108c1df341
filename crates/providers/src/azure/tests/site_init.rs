//! What `site init` reads at home, and in the subscription.

use stockman_api::Access;

use super::*;
use crate::{
    azure::configuration,
    survey::{Configuration, UserEnvironment},
};

/// Each file has the byte order mark that the Azure CLI writes.
fn read(
    files: &[(&str, String)],
    variables: StringMap,
    access: Value,
) -> std::result::Result<Configuration, String> {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".azure")).unwrap();
    for (name, content) in files {
        std::fs::write(home.path().join(".azure").join(name), format!("\u{feff}{content}\r\n"))
            .unwrap();
    }
    let dir = home.path().to_owned();
    let environment = UserEnvironment { variables, home: dir.clone(), working_dir: dir };
    configuration::read(&environment, serde_json::from_value::<Access>(access).unwrap())
}

fn files_of_cli() -> Vec<(&'static str, String)> {
    let subscriptions = json!([
        { "id": "one", "name": "Work", "user": { "name": "me@contoso.test" } },
        { "id": "two", "isDefault": true, "environmentName": "AzureUSGovernment", "user": { "name": "app" } },
    ]);
    let principals = json!([{ "client_id": "other" }, { "client_id": "app", "tenant": "t", "client_secret": "s" }]);
    vec![
        ("azureProfile.json", json!({ "subscriptions": subscriptions }).to_string()),
        ("service_principal_entries.json", principals.to_string()),
        ("config", "[defaults]\r\nlocation = USGov Virginia\r\ngroup = shop".to_owned()),
    ]
}

#[test]
fn the_clis_service_principal_and_defaults_are_read() {
    let found = read(&files_of_cli(), StringMap::new(), json!({})).unwrap();
    let access = json!({ "region": "usgovvirginia", "subscription": "two", "endpoint": "https://management.usgovcloudapi.net" });
    assert_eq!(json!(found.access), access);
    let secret = json!({ "azure_client_id": "app", "azure_tenant_id": "t", "azure_client_secret": "s", "azure_resourcegroup": "shop" });
    assert_eq!(json!(found.secret), secret);
    let personal = read(&files_of_cli(), StringMap::new(), json!({ "subscription": "Work" }));
    assert!(personal.err().unwrap().contains("az ad sp create-for-rbac"));
}

#[test]
fn the_clis_principal_does_not_stand_in_for_one_that_the_user_named() {
    for (variable, words) in [
        ("AZURE_AUTH_LOCATION", "other is missing or has no clientSecret"),
        ("AZURE_CLIENT_ID", "set AZURE_CLIENT_SECRET too"),
    ] {
        let variables = testing::strings([(variable, "other")]);
        let problem = read(&files_of_cli(), variables, json!({})).err().unwrap();
        assert!(problem.contains(words), "{problem}");
    }
}

#[test]
fn flags_win_over_variables_and_those_over_files() {
    let mut files = files_of_cli();
    let installers =
        json!({ "subscriptionId": "three", "clientId": "i", "clientSecret": "j", "tenantId": "k" });
    files.push(("osServicePrincipal.json", installers.to_string()));
    let found = read(&files, StringMap::new(), json!({})).unwrap();
    assert_eq!(
        [&found.access.subscription.unwrap(), &found.secret["azure_client_id"]],
        ["three", "i"]
    );

    let mut variables = testing::strings([
        ("AZURE_CLIENT_ID", "v"),
        ("AZURE_CLIENT_SECRET", "w"),
        ("AZURE_SUBSCRIPTION_ID", "four"),
    ]);
    let flags = json!({ "subscription": "Work", "region": "westus" });
    assert!(
        read(&files, variables.clone(), flags.clone())
            .err()
            .unwrap()
            .contains("no AZURE_TENANT_ID")
    );
    variables.insert("AZURE_TENANT_ID".to_owned(), "x".to_owned());
    let found = read(&files, variables.clone(), flags).unwrap();
    assert_eq!(json!(found.access), json!({ "region": "westus", "subscription": "one" }));
    assert_eq!(found.secret["azure_client_secret"], "w");
    assert_eq!(read(&[], variables, json!({})).unwrap().access.region, None);
}

#[test]
fn a_managed_identity_needs_no_secret_and_a_broken_file_is_named() {
    let flags = json!({ "instanceMetadata": true, "subscription": "one", "region": "westus" });
    assert_eq!(read(&[], StringMap::new(), flags).unwrap().secret, StringMap::new());
    let broken = [("osServicePrincipal.json", "{ s3cret".to_owned())];
    let error = read(&broken, StringMap::new(), json!({})).err().unwrap();
    assert!(error.ends_with("osServicePrincipal.json is not JSON, at line 1"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_survey_offers_only_what_a_machine_could_have_in_every_zone() {
    let mut fixture = fixture().await;
    fixture.site.spec.template = None;
    let cloud = Azure::connect(&fixture.site, &secret(), &testing::store()).await.unwrap();
    let survey = cloud.survey().await.unwrap();
    assert_eq!(survey.zones, ["centralus-1", "centralus-2", "centralus-3"]);
    let sizes: Vec<_> =
        survey.machine_types.iter().map(|size| (&*size.name, size.memory_mib)).collect();
    assert_eq!(sizes, [("D2s_v5", 8192), ("D4s_v5", 16384)]);
    let subnet = json!({ "name": "nodes", "id": "shop/net/nodes", "cidr": "10.9.0.0/24" });
    assert_eq!(
        json!(survey.networks),
        json!([{ "name": "net", "cidr": "10.9.0.0/16", "subnets": [subnet] }])
    );
    assert_eq!((survey.images.len(), &survey.images[0].template["image"]), (1, &spec()["image"]));
    assert_eq!(survey.template["resourceGroup"], "shop");
}
