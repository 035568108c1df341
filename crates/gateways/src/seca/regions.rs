//! Discovery, and Sites as regions.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use stockman_api::Site;

use super::{
    listing,
    place::{Provider, stamp_of},
};
use crate::{call::TenantCall, failure::Result};

fn url(base: &str, provider: Provider, region: Option<&str>) -> String {
    let region = region.filter(|_| !provider.is_global());
    let region = region.map_or(String::new(), |name| format!("/regions/{name}"));
    format!("{base}{region}/providers/{}", provider.name().0)
}

pub fn discovery(base: &str) -> Response {
    let endpoint =
        |provider: Provider| json!({ "provider": provider.id(), "url": url(base, provider, None) });
    Json(json!({ "version": "v1", "endpoints": Provider::ALL.map(endpoint) })).into_response()
}

pub fn read(call: &TenantCall, name: Option<&str>) -> Result<Response> {
    let region = |(name, site): (&String, &Site)| -> Value {
        let offer = |provider: Provider| {
            let (own, version) = provider.name();
            json!({ "name": own, "version": version, "url": url(&call.base, provider, Some(name)) })
        };
        json!({
            "metadata": Provider::Region.metadata(call, "region", &format!("regions/{name}"), stamp_of(site)),
            "spec": { "availableZones": site.spec.zones, "providers": Provider::ALL.map(offer) },
        })
    };
    listing::read_only(call, Provider::Region, "regions", call.sites().map(region).collect(), name)
}
