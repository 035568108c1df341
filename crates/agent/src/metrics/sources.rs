//! Reads Pods, Nodes and kubelets' summaries through this machine's API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{AsyncReadExt, StreamExt, stream};
use kube::{
    Client,
    api::{ListParams, Request},
};
use parking_lot::Mutex;
use serde::Deserialize;
use stockman_api::agent::Identity;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use super::objects::{Subject, Summary};
use crate::{error::Result, kube_client, layout::Layout, nodes::Peers};

/// However many ask, a kubelet is asked no more often than this. It samples less often still.
const FRESH_FOR: Duration = Duration::from_secs(5);
const KUBELET_TIMEOUT: Duration = Duration::from_secs(5);
/// An answer goes out after this long, without the kubelets that have not been heard by then.
const LONGEST_ROUND: Duration = Duration::from_secs(15);
const KUBELETS_AT_ONCE: usize = 32;
/// A worker must not be able to fill this machine's memory. A full node's is a tenth of this.
const LARGEST_SUMMARY: u64 = 2 << 20;
const PAGE: u32 = 500;

/// When it was asked for, and what came. The lock makes callers share one request.
type Cached = Arc<tokio::sync::Mutex<Option<(Instant, Option<Arc<Summary>>)>>>;

pub struct Sources {
    layout: Layout,
    peers: watch::Receiver<Peers>,
    summaries: Mutex<BTreeMap<String, Cached>>,
    turns: Semaphore,
}

#[derive(Deserialize)]
struct Page {
    metadata: kube::api::ListMeta,
    items: Option<Vec<Subject>>,
}

impl Sources {
    pub fn new(layout: Layout, peers: watch::Receiver<Peers>) -> Self {
        Self { layout, peers, summaries: Mutex::default(), turns: Semaphore::new(KUBELETS_AT_ONCE) }
    }

    /// It is made for each request, and so has the certificate that is on disk now.
    pub async fn client(&self) -> Result<Client> {
        let server = self.layout.ports.local_api();
        kube_client::connect(&self.layout.config().kubeconfig(Identity::ApiServerClient, &server)?)
            .await
    }

    /// By Node. One that is simulated, not Ready, or does not answer is left out.
    pub async fn summaries(
        &self,
        client: &Client,
        nodes: BTreeSet<String>,
    ) -> BTreeMap<String, Arc<Summary>> {
        let asked: Vec<(String, Cached)> = {
            let peers = self.peers.borrow();
            let is_ready = |node: &String| {
                peers.as_ref().and_then(|all| all.get(node)).is_some_and(|peer| peer.is_ready)
            };
            let mut cache = self.summaries.lock();
            cache.retain(|node, _| is_ready(node));
            nodes
                .into_iter()
                .filter(is_ready)
                .map(|node| (node.clone(), cache.entry(node).or_default().clone()))
                .collect()
        };
        let read = |(node, cached): (String, Cached)| async move {
            let mut cached = cached.lock().await;
            if cached.as_ref().is_none_or(|(at, _)| at.elapsed() >= FRESH_FOR) {
                let _turn = self.turns.acquire().await.ok()?;
                let found = timeout(KUBELET_TIMEOUT, summary(client, &node)).await.ok().flatten();
                *cached = Some((Instant::now(), found.map(Arc::new)));
            }
            Some((node, cached.as_ref()?.1.clone()?))
        };
        let answers = stream::iter(asked).map(read).buffer_unordered(KUBELETS_AT_ONCE);
        answers.take_until(sleep(LONGEST_ROUND)).filter_map(std::future::ready).collect().await
    }
}

async fn summary(client: &Client, node: &str) -> Option<Summary> {
    let path = format!("/api/v1/nodes/{node}/proxy/stats/summary?only_cpu_and_memory=true");
    let body = client.request_stream(http::Request::get(path).body(Vec::new()).ok()?).await.ok()?;
    let mut text = Vec::new();
    Box::pin(body).take(LARGEST_SUMMARY).read_to_end(&mut text).await.ok()?;
    serde_json::from_slice(&text).ok()
}

/// Lists the objects under that path a page at a time, and keeps little of each.
pub async fn list(client: &Client, path: &str, params: ListParams) -> kube::Result<Vec<Subject>> {
    let mut params = params.limit(PAGE);
    let mut all = Vec::new();
    loop {
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let page: Page = client.request(request).await?;
        all.extend(page.items.into_iter().flatten());
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}
