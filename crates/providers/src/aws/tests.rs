//! What a mock EC2 can show and moto cannot. It answers only what these tests ask.

use super::*;
use crate::{
    cloud::xml::leaf,
    testing::{Call, machine_id, owner, serve, site, store, strings},
};

/// One instance, which is always on the second page.
struct Ec2 {
    state: &'static str,
    tags: StringMap,
    /// Each one's device, when it was attached, and whether it is deleted on termination.
    volumes: Vec<(&'static str, &'static str, bool)>,
    is_lagging: bool,
}

fn describe(ec2: &Ec2) -> String {
    let tag = |(key, value): (&String, &String)| {
        format!("<item>{}{}</item>", leaf("key", key), leaf("value", value))
    };
    let volume = |(device, time, goes): &(&str, &str, bool)| {
        let ebs = leaf("attachTime", time) + &leaf("deleteOnTermination", goes);
        format!("<item>{}<ebs>{ebs}</ebs></item>", leaf("deviceName", device))
    };
    let fields = [
        leaf("instanceId", "i-1"),
        leaf("clientToken", "uid-a-0"),
        leaf("privateIpAddress", "10.9.0.2"),
        leaf("rootDeviceName", "root"),
        format!("<instanceState>{}</instanceState>", leaf("name", ec2.state)),
        format!("<tagSet>{}</tagSet>", ec2.tags.iter().map(tag).collect::<String>()),
        format!(
            "<blockDeviceMapping>{}</blockDeviceMapping>",
            ec2.volumes.iter().map(volume).collect::<String>()
        ),
    ];
    format!("<item><instancesSet><item>{}</item></instancesSet></item>", fields.concat())
}

fn answer(ec2: &mut Ec2, call: Call) -> (u16, String) {
    let form: StringMap = url::form_urlencoded::parse(call.body.as_bytes()).into_owned().collect();
    let action = form["Action"].as_str();
    let reply = match action {
        "GetCallerIdentity" => {
            "<GetCallerIdentityResult><Account>1</Account></GetCallerIdentityResult>".to_owned()
        }
        "DescribeInstances" if !form.contains_key("NextToken") => {
            "<reservationSet/><nextToken>more</nextToken>".to_owned()
        }
        "DescribeInstances" => {
            let (filter, value) = (form["Filter.1.Name"].as_str(), &form["Filter.1.Value.1"]);
            let matches = match filter {
                "instance-id" => true,
                "instance-state-name" => ec2.state == "running",
                "tag-key" => ec2.tags.contains_key(value),
                _ => ec2.tags.get(filter.trim_start_matches("tag:")) == Some(value),
            };
            let shown = if matches && !ec2.is_lagging { describe(ec2) } else { String::new() };
            format!("<reservationSet>{shown}</reservationSet>")
        }
        "ModifyInstanceAttribute" => {
            let device = &form["BlockDeviceMapping.1.DeviceName"];
            let volume = ec2.volumes.iter_mut().find(|volume| volume.0 == device).unwrap();
            volume.2 = form["BlockDeviceMapping.1.Ebs.DeleteOnTermination"].parse().unwrap();
            String::new()
        }
        "TerminateInstances" => {
            ec2.state = "terminated";
            ec2.volumes.retain(|(.., goes)| !goes);
            String::new()
        }
        other => panic!("{other}"),
    };
    (200, format!("<{action}Response>{reply}</{action}Response>"))
}

async fn start() -> (Arc<Mutex<Ec2>>, Aws) {
    let mut site = site("aws");
    let tags = Tagger::new(&site).pairs(&owner("a"));
    let ec2 = Ec2 { state: "running", tags, volumes: Vec::new(), is_lagging: false };
    let ec2 = Arc::new(Mutex::new(ec2));
    site.spec.access.endpoint = Some(serve(&ec2, answer).await);
    site.spec.access.region = Some("test".to_owned());
    site.spec.access.secret = Some("cloud".to_owned());
    let secret = strings([("aws_access_key_id", "id"), ("aws_secret_access_key", "key")]);
    (ec2, Aws::connect(&site, &secret, &store()).await.unwrap())
}

#[tokio::test]
async fn an_instance_that_ec2_stops_showing_is_absent_only_once_it_has_ended() {
    let (ec2, cloud) = start().await;
    assert_eq!(cloud.list().await.unwrap().len(), 1);
    ec2.lock().is_lagging = true;
    cloud.look_up(&machine_id("a")).await.unwrap_err();
    assert!(cloud.look_up(&machine_id("b")).await.unwrap().is_empty());

    ec2.lock().is_lagging = false;
    ec2.lock().state = "terminated";
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_instance_that_lost_its_tags_is_not_absent() {
    let (ec2, cloud) = start().await;
    ec2.lock().tags.clear();
    assert!(cloud.look_up(&machine_id("a")).await.unwrap_err().message.contains("lacks the tag"));

    let owner = cloud.tagger.text(&owner("a"));
    ec2.lock().tags = strings([(tags::OWNER, owner.as_str())]);
    assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_volume_that_was_attached_later_outlives_the_instance() {
    let (ec2, cloud) = start().await;
    ec2.lock().volumes = vec![
        ("root", "2026-01-01T00:00:00.000Z", true),
        ("etcd", "2026-01-01T00:00:01.000Z", true),
        ("theirs", "2026-01-01T00:01:00.000Z", true),
    ];
    cloud.delete(&cloud.list().await.unwrap()[0]).await.unwrap();
    let ec2 = ec2.lock();
    let kept: Vec<_> = ec2.volumes.iter().map(|(device, ..)| *device).collect();
    assert_eq!((ec2.state, kept), ("terminated", vec!["theirs"]));
}
