use serde_json::{Value, json};

use super::*;
use crate::fixtures::*;

fn run(fleet: &Fleet) -> (Vec<Task>, Vec<Ipv4Addr>) {
    let mut pass = fleet.pass();
    let cluster = pass.cluster.unwrap();
    let mut status = cluster.status.clone().unwrap();
    plan(&mut pass, cluster, &mut status).unwrap();
    (pass.plan.tasks, status.load_balancers.iter().map(|balancer| balancer.address).collect())
}

fn add(fleet: &mut Fleet, name: &str, service: Service) {
    let services = &mut fleet.scope().contents.as_mut().unwrap().services;
    services.insert(("shop".to_owned(), name.to_owned()), service);
}

fn add_service(fleet: &mut Fleet, name: &str, published: Option<Ipv4Addr>) {
    add(
        fleet,
        name,
        Service { published: published.map(|address| address.to_string()), ..Service::default() },
    );
}

/// Two pools, of which only a Service that asks gets the second. 10.0.1.250 is for ingress.
fn with_pools(status: Value) -> Fleet {
    let pools = json!([
        { "name": "open", "addresses": ["10.0.1.250-10.0.1.251"] },
        { "name": "kept", "addresses": ["10.0.1.253"], "manualAssign": true },
    ]);
    let mut fleet = Fleet::new();
    let spec = json!({ "addressPools": pools, "ingressAddress": "10.0.1.250" });
    fleet.add(cluster(json!({ "spec": spec, "status": status })));
    fleet.add(worker("w", 3, json!({})));
    fleet
}

#[test]
fn a_service_gets_what_it_asks_for_or_an_event_that_says_why_not() {
    let text = |text: &str| Some(text.to_owned());
    let plain = Service::default;
    for (service, wanted) in [
        (plain(), Ok(251)),
        (Service { is_ingress_controller: true, ..plain() }, Ok(250)),
        (Service { wanted_pool: text("kept"), ..plain() }, Ok(253)),
        (Service { wanted_address: text("fd00::1, 10.0.1.253"), ..plain() }, Ok(253)),
        (Service { wanted_pool: text("none"), ..plain() }, Err("no address pool \"none\"")),
        (Service { wanted_address: text("192.0.2.1"), ..plain() }, Err("in none of")),
        (Service { wanted_address: text("soon"), ..plain() }, Err("no IPv4 address")),
        (Service { lacks_ipv4: true, ..plain() }, Err("add IPv4")),
    ] {
        let mut fleet = with_pools(json!({}));
        add(&mut fleet, "web", service.clone());
        let (tasks, addresses) = run(&fleet);
        match (wanted, &tasks[..]) {
            (Ok(host), []) => assert_eq!(addresses, [Ipv4Addr::new(10, 0, 1, host)]),
            (Err(part), [Task::WarnService { message, .. }]) => {
                assert!(message.contains(part) && addresses.is_empty(), "{message}");
                add(
                    &mut fleet,
                    "web",
                    Service { warned: Some((message.clone(), now())), ..service },
                );
                assert!(run(&fleet).0.is_empty(), "it is told once");
            }
            _ => panic!("{service:?} gave {tasks:?}"),
        }
    }
}

#[test]
fn an_address_that_has_left_the_pools_is_replaced_or_withdrawn_before_it_is_freed() {
    let old = Ipv4Addr::new(10, 0, 1, 200);
    let held = json!([{ "namespace": "shop", "name": "web", "address": old }]);
    let mut fleet = with_pools(json!({ "loadBalancers": held }));
    add_service(&mut fleet, "web", Some(old));
    assert_eq!(run(&fleet).1, [Ipv4Addr::new(10, 0, 1, 251)]);

    add_service(&mut fleet, "earlier", None);
    let (tasks, addresses) = run(&fleet);
    assert!(matches!(tasks[..], [Task::PublishAddress { address: None, .. }]), "{tasks:?}");
    assert!(addresses.contains(&old));
}

#[test]
fn services_share_out_the_free_addresses_of_a_subnet_that_has_a_node() {
    let mut fleet = Fleet::new();
    for index in 0..10 {
        add_service(&mut fleet, &index.to_string(), None);
    }
    assert!(run(&fleet).1.is_empty());

    fleet.add(worker("w", 3, json!({})));
    let (tasks, mut addresses) = run(&fleet);
    // An address is stored before it is published, so the only tasks are for those that got none.
    let is_warning = |task: &&Task| matches!(task, Task::WarnService { message, .. } if message.contains("no address is free"));
    assert_eq!((tasks.len(), tasks.iter().filter(is_warning).count()), (4, 4));
    addresses.sort();
    // The range is 248 to 255. The endpoint has 249, and 255 is the subnet's broadcast address.
    let free = [248, 250, 251, 252, 253, 254];
    assert_eq!(addresses, free.map(|host| Ipv4Addr::new(10, 0, 1, host)));
}

#[test]
fn an_address_that_another_cluster_took_is_given_up_unless_it_is_published() {
    let mut fleet = Fleet::new();
    let address = Ipv4Addr::new(10, 0, 1, 250);
    let holder = cluster(
        json!({ "status": { "loadBalancers": [{ "namespace": "shop", "name": "web", "address": address }] } }),
    );
    fleet.add(holder.clone());
    fleet.add(worker("w", 3, json!({})));
    add_service(&mut fleet, "web", None);
    assert!(
        matches!(run(&fleet).0[..], [Task::PublishAddress { address: given, .. }] if given == Some(address))
    );

    fleet.add(patched::<Cluster>(
        holder,
        json!({ "metadata": { "namespace": "other", "uid": "other" } }),
    ));
    let (tasks, addresses) = run(&fleet);
    assert!(tasks.is_empty());
    assert_ne!(addresses[0], address);

    add_service(&mut fleet, "web", Some(address));
    assert_eq!(run(&fleet).1, [address]);
}

#[test]
fn a_pool_that_is_not_the_clusters_to_have_is_refused_and_takes_no_address_away() {
    let held = Ipv4Addr::new(10, 0, 1, 250);
    let pool = |name: &str, range: &str| json!({ "name": name, "addresses": [range] });
    for (spec, refusal) in [
        (json!([pool("a", "10.0.1.250/31"), pool("b", "10.0.1.251")]), "overlaps pool a"),
        (json!([pool("a", "10.0.1.240-10.0.1.247")]), "overlaps the machines' range"),
        (json!([pool("a", "10.0.1.249-10.0.1.250")]), "overlaps the cluster's endpoint"),
        (json!([pool("a", "10.0.1.254")]), "overlaps another cluster's addresses"),
        (json!([pool("a", "10.0.1.252-10.0.1.250")]), "ends before it starts"),
        (json!([pool("a", "192.0.2.0/28")]), "lies in no subnet"),
    ] {
        let mut fleet = Fleet::new();
        fleet.add(cluster(json!({
            "metadata": { "namespace": "other", "uid": "other" },
            "spec": { "addressPools": [pool("theirs", "10.0.1.254")] },
            "status": null,
        })));
        let balancers = json!([{ "namespace": "shop", "name": "web", "address": held }]);
        fleet.add(cluster(
            json!({ "spec": { "addressPools": spec }, "status": { "loadBalancers": balancers } }),
        ));
        fleet.add(worker("w", 3, json!({})));
        add_service(&mut fleet, "web", Some(held));

        let mut pass = fleet.pass();
        let cluster = pass.cluster.unwrap();
        let mut status = cluster.status.clone().unwrap();
        let said = plan(&mut pass, cluster, &mut status).unwrap_err().to_string();
        assert!(said.contains("spec.addressPools[") && said.contains(refusal), "{said}");
        assert_eq!(status.load_balancers[0].address, held);
        assert!(pass.plan.tasks.is_empty());
    }
}
