//! Ends the watches and `exec` sessions of kubeconfigs that have been revoked.
//!
//! An API server checks a request only as it begins. Its audit log says which requests are still open
//! and from which address, though not from which port. So every connection from that address is
//! reset, and other clients there connect again.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead, BufReader},
    net::{IpAddr, SocketAddr},
};

use serde::Deserialize;

use crate::layout::Layout;

const TABLE: &str = "inet stockman-revoked";

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    /// A client can choose the id, and use it twice.
    #[serde(rename = "requestReceivedTimestamp")]
    received: String,
    stage: String,
    user: User,
    /// A client can put others in front of its own address.
    #[serde(rename = "sourceIPs")]
    sources: Vec<IpAddr>,
}

#[derive(Deserialize)]
struct User {
    uid: String,
}

/// `revoked` holds the ids of credentials that the API server has just stopped accepting.
pub async fn cut(layout: &Layout, revoked: BTreeSet<String>) -> io::Result<()> {
    if revoked.is_empty() {
        return Ok(());
    }
    let layout = layout.clone();
    let work = move || {
        let Some(log) = stockman_disk::optional(fs_err::File::open(layout.log("audit")))? else {
            return Ok(());
        };
        let addresses = with_open_requests(BufReader::new(log), &revoked)?;
        if addresses.is_empty() {
            return Ok(());
        }
        let mut clients = clients_of(layout.ports.api);
        clients.retain(|client| addresses.contains(&client.ip()));
        layout.nft(&script(layout.ports.api, &clients))
    };
    tokio::task::spawn_blocking(work).await?
}

fn with_open_requests(
    log: impl BufRead,
    revoked: &BTreeSet<String>,
) -> io::Result<BTreeSet<IpAddr>> {
    let mut open = BTreeMap::new();
    for line in log.lines() {
        let line = line?;
        // The log may have 100 MB, and searching it is far quicker than parsing it.
        let is_candidate = revoked.iter().any(|id| line.contains(id));
        let event = is_candidate.then(|| serde_json::from_str::<Event>(&line).ok()).flatten();
        let Some(event) = event.filter(|event| revoked.contains(&event.user.uid)) else { continue };
        let request = (event.id, event.received);
        match event.sources.last() {
            Some(source) if event.stage != "ResponseComplete" => open.insert(request, *source),
            _ => open.remove(&request),
        };
    }
    Ok(open.into_values().collect())
}

/// The API server's one socket takes both families, unless the kernel has no IPv6.
fn clients_of(port: u16) -> Vec<SocketAddr> {
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let accepted = sockets.filter(|socket| socket.local_address.port() == port);
    let remote = accepted.map(|socket| socket.remote_address);
    remote.map(|client| SocketAddr::new(client.ip().to_canonical(), client.port())).collect()
}

/// Each end is reset at its next packet. An idle server sends one within three minutes.
fn script(port: u16, clients: &[SocketAddr]) -> String {
    let mut script = format!(
        "add table {TABLE}\n\
         add set {TABLE} cut {{ type ipv4_addr . inet_service; timeout 5m; }}\n"
    );
    for (hook, server, client) in
        [("input", "dport", "ip saddr . tcp sport"), ("output", "sport", "ip daddr . tcp dport")]
    {
        script += &format!(
            "add chain {TABLE} {hook} {{ type filter hook {hook} priority filter; }}\n\
             flush chain {TABLE} {hook}\n\
             add rule {TABLE} {hook} tcp {server} {port} tcp flags & rst == 0 {client} @cut reject with tcp reset\n"
        );
    }
    for client in clients.iter().filter(|client| client.is_ipv4()) {
        script += &format!("add element {TABLE} cut {{ {} . {} }}\n", client.ip(), client.port());
    }
    script
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_open_request_of_a_revoked_credential_counts_and_only_its_real_address() {
        let event = |id: &str, stage: &str, uid: &str, host: u8| {
            let sources = ["192.0.2.99".to_owned(), format!("192.0.2.{host}")];
            json!({ "auditID": "same", "requestReceivedTimestamp": id, "stage": stage, "user": { "uid": uid }, "sourceIPs": sources, "userAgent": "gone" })
        };
        let log = [
            event("watch", "ResponseStarted", "gone", 1),
            event("ended", "ResponseStarted", "gone", 2),
            event("other", "ResponseStarted", "valid", 3),
            event("ended", "ResponseComplete", "gone", 2),
            json!("gone"),
        ];
        let log = log.map(|event| event.to_string()).join("\n");
        let found = with_open_requests(log.as_bytes(), &["gone".to_owned()].into()).unwrap();
        assert_eq!(Vec::from_iter(found), [IpAddr::from([192, 0, 2, 1])]);
    }
}
