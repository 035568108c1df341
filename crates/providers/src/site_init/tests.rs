//! A made-up account, and a user who answers from a list.

use std::collections::VecDeque;

use serde_json::{Value, from_value, json};
use stockman_api::{Access, Fault, FaultKind, MachineType};

use super::*;
use crate::{Survey, survey::Image, testing::site};

#[derive(Default)]
struct Typist {
    /// `None` in a script.
    answers: Option<VecDeque<&'static str>>,
    screen: String,
}

impl User for Typist {
    fn tell(&mut self, line: &str) {
        self.screen += &format!("{line}\n");
    }

    fn is_at_terminal(&self) -> bool {
        self.answers.is_some()
    }

    fn ask(&mut self, prompt: &str) -> std::io::Result<String> {
        let answer = self.answers.as_mut().unwrap().pop_front();
        let line = answer.map(|answer| format!("{answer}\r\n")).unwrap_or_default();
        self.screen += &format!("{prompt}{line}");
        Ok(line)
    }
}

fn typing(answers: &[&'static str]) -> Typist {
    Typist { answers: Some(answers.iter().copied().collect()), ..Typist::default() }
}

fn survey() -> Survey {
    let size = |cpus| MachineType {
        name: format!("m.{cpus}x"),
        cpus,
        memory_mib: 2048 * cpus,
        ..MachineType::default()
    };
    let network = |name: &str, n: u8| {
        let subnet = json!({ "name": "Nodes", "id": format!("subnet-{n}"), "cidr": format!("127.{n}.1.0/24") });
        json!({ "name": name, "cidr": format!("127.{n}.0.0/16"), "subnets": [subnet] })
    };
    let image =
        |name: &str| Image { name: name.to_owned(), template: json!({ "ami": { "id": name } }) };
    Survey {
        zones: ["a", "closed", "Not a label", "b", "c", "d"].map(String::from).into(),
        machine_types: (1..=40).map(size).collect(),
        volume_types: from_value(json!([{ "name": "gp3" }, { "name": "closed-ssd" }])).unwrap(),
        networks: from_value(json!([network("Prod", 1), network("test", 2)])).unwrap(),
        images: vec![image("debian"), image("ubuntu")],
        template: json!({ "keyName": "ours" }),
    }
}

fn flags() -> Request {
    Request {
        image: Some("ubuntu".to_owned()),
        subnet: Some("test/Nodes".to_owned()),
        manager_url: Some("https://192.0.2.5:8443".to_owned()),
        ..Request::default()
    }
}

/// The cloud refuses whatever is called "closed", and does not answer about what is "away".
async fn build(
    provider: &str,
    survey: Survey,
    request: Request,
    user: &mut Typist,
) -> Result<Value, String> {
    let access = json!({ "region": "north", "endpoint": "https://a.test", "secret": "login" });
    let site =
        account::bare_site("site", site(provider).spec.provider, from_value(access).unwrap());
    let dry_run = async |_: &Site, resolved_spec: &ResolvedSpec| match json!(resolved_spec.native)
        .to_string()
    {
        spec if spec.contains("closed") => Err(Fault::new(FaultKind::ZoneFull, "it is closed")),
        spec if spec.contains("away") => Err(Fault::transient("no answer")),
        _ => Ok(()),
    };
    let built = builder::build(site, survey, &request, user, &dry_run).await;
    built.map(|site| json!(site.spec)).map_err(|error| error.to_string())
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_script_gets_the_first_three_of_each_that_pass_a_dry_run() {
    let mut script = Typist::default();
    let request =
        Request { template: Some(json!({ "keyName": null, "publicIp": true })), ..flags() };
    let spec = build("aws", survey(), request, &mut script).await.unwrap();
    assert_eq!(spec["zones"], json!(["a", "b", "c"]));
    assert_eq!(names(&spec["machineTypes"]), ["m-1x", "m-2x", "m-3x"]);
    assert_eq!(spec["machineTypes"][0]["id"], "m.1x");
    assert_eq!(names(&spec["volumeTypes"]), ["gp3"]);
    assert_eq!(spec["template"], json!({ "ami": { "id": "ubuntu" }, "publicIp": true }));
    let subnet = json!({ "name": "nodes", "id": "subnet-2", "cidr": "127.2.1.0/24" });
    assert_eq!(
        spec["networks"],
        json!([{ "name": "test", "cidr": "127.2.0.0/16", "subnets": [subnet] }])
    );
    assert!(script.screen.contains("Passed over: zone closed failed its dry run: it is closed"));
    assert!(script.screen.contains(r#"Passed over: a Site cannot have the zone "Not a label""#));
}

#[tokio::test]
async fn a_missing_or_wrong_flag_is_named_with_its_choices() {
    let text = |text: &str| Some(text.to_owned());
    let list = |text: &str| vec![text.to_owned()];
    for (request, message) in [
        (Request { zones: list("Not a label"), ..flags() }, "--zone: a Site cannot have the zone"),
        (
            Request { image: None, ..flags() },
            r#"--image: the account has 2; use one of: "debian", "ubuntu""#,
        ),
        (
            Request { subnet: None, ..flags() },
            r#"--subnet: the account has 2; use one of: "Prod/Nodes", "test/Nodes""#,
        ),
        (Request { manager_url: None, ..flags() }, "--manager-url: it is missing"),
        (Request { manager_url: text("http://a"), ..flags() }, "--manager-url: write where"),
        (Request { image: text("ubunto"), ..flags() }, r#"did you mean "ubuntu"?"#),
        (Request { machine_types: list("huge"), ..flags() }, r#""m.15x", or 25 more"#),
        (Request { zones: list("closed"), ..flags() }, "zone closed failed its dry run"),
        (Request { template: Some(json!({ "keyName": "closed" })), ..flags() }, "zone a failed"),
        (Request { virtual_addresses: "127.2.1.8/29".parse().ok(), ..flags() }, "cannot move"),
    ] {
        let error = build("aws", survey(), request, &mut Typist::default()).await.unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn an_account_that_lacks_something_or_is_briefly_away_gives_no_site() {
    for (survey, message) in [
        (Survey { images: Vec::new(), ..survey() }, "has no image"),
        (Survey { networks: Vec::new(), ..survey() }, "has no subnet"),
        (Survey { machine_types: Vec::new(), ..survey() }, "has no machine type"),
        (Survey { zones: Vec::new(), ..survey() }, "has no zone"),
        (Survey { zones: vec!["a".to_owned(), "away".to_owned()], ..survey() }, "no answer"),
    ] {
        let error = build("aws", survey, flags(), &mut Typist::default()).await.unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn a_terminal_takes_defaults_numbers_and_names_and_searches_a_long_list() {
    let answers =
        ["1,2", "", "2", "ftp://x", "", "a, closed", "d,1,d", "m.3", "99", "m-39x, 2", ""];
    let mut user = typing(&answers);
    let spec = build("aws", survey(), Request::default(), &mut user).await.unwrap();
    assert_eq!(spec["template"]["ami"]["id"], "debian");
    assert_eq!(spec["networks"][0]["name"], "test");
    assert_eq!(spec["managerUrl"], "https://127.0.0.1:8443");
    assert_eq!(spec["zones"], json!(["d", "a"]));
    assert_eq!(names(&spec["machineTypes"]), ["m-39x", "m-2x"]);
    for shown in [
        "Choose only one.",
        "   2  test/Nodes  127.2.1.0/24 in test\n",
        "Which zones, with commas between them? [a, b, c]: a, closed\r\nzone closed failed",
        "  15  m.15x  15 CPUs, 30.0 GiB\n      and 25 more",
        "  39  m.39x",
        "no machine type \"99\"",
    ] {
        assert!(user.screen.contains(shown), "{shown}\n{}", user.screen);
    }
    let error = build("aws", survey(), Request::default(), &mut typing(&[""])).await.unwrap_err();
    assert_eq!(error, Error::Unanswered.to_string());
}

#[tokio::test]
async fn a_zone_that_is_called_by_a_number_is_not_taken_for_a_place_in_the_list() {
    let survey = Survey { zones: vec!["2".to_owned(), "3".to_owned()], ..survey() };
    let spec = build("aws", survey, flags(), &mut typing(&["2", "", ""])).await.unwrap();
    assert_eq!(spec["zones"], json!(["2"]));
}

#[tokio::test]
async fn what_the_cloud_does_not_know_of_its_network_is_asked_for() {
    let unknown = crate::survey::UNKNOWN_RANGE;
    let lan = json!([{ "name": "VM Network", "cidr": unknown, "subnets": [{ "name": "VM Network", "cidr": unknown }] }]);
    let survey = || Survey {
        zones: vec!["a".to_owned()],
        networks: from_value(lan.clone()).unwrap(),
        images: vec![Image {
            name: "debian".to_owned(),
            template: json!({ "template": "debian" }),
        }],
        ..Survey::default()
    };
    let request = || Request { manager_url: flags().manager_url, ..Request::default() };
    let error = build("vsphere", survey(), request(), &mut Typist::default()).await.unwrap_err();
    assert!(error.starts_with("--subnet-range: "), "{error}");

    let mut user = typing(&["lan", "10.0.1.7/24", "10.0.2.0/29", "10.0.1.248/29", ""]);
    let spec = build("vsphere", survey(), request(), &mut user).await.unwrap();
    let subnet = json!({ "name": "vm-network", "id": "VM Network", "cidr": "10.0.1.0/24", "endpoints": "10.0.1.248/29" });
    assert_eq!(
        spec["networks"],
        json!([{ "name": "vm-network", "cidr": "10.0.1.0/24", "subnets": [subnet] }])
    );
    assert_eq!(names(&spec["machineTypes"]), ["small", "medium", "large"]);
}

#[test]
fn what_cannot_lead_to_an_account_is_refused_before_any_call() {
    let variables =
        crate::testing::strings([("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key")]);
    let home = tempfile::tempdir().unwrap();
    let environment =
        UserEnvironment { variables, home: home.path().to_owned(), ..UserEnvironment::default() };
    let configured = |provider: &str, name: &str, region: Option<&str>| {
        let access = Access { region: region.map(str::to_owned), ..Access::default() };
        let request =
            Request { provider: provider.to_owned(), name: name.to_owned(), access, ..flags() };
        Account::configured(&request, &environment, &mut Typist::default())
    };
    for (provider, name, region, message) in [
        ("local", "a", None, "every home has its Site already"),
        ("libvirt", "a", None, "`stockman up --provider libvirt`"),
        ("baremetal", "a", None, "write its Site from the example"),
        ("vsphre", "a", None, r#"did you mean "vsphere"?"#),
        ("aws", "../a", None, "--name: "),
        ("aws", "a", None, "--region: it is missing"),
        ("aws", "a", Some("a.test/"), "spec.access.region"),
    ] {
        let error = configured(provider, name, region).err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
    let account = configured("aws", "a", Some("north")).unwrap();
    assert_eq!(account.site.spec.access.secret.as_deref(), Some("site-a"));
}
