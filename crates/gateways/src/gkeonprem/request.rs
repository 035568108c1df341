//! What the methods share: parameters, bodies, etags and pages. `kind` is `Cluster`, `NodePool` or
//! `AdminCluster`.

use std::sync::Arc;

use serde_json::{Value, json};
use stockman_api::validation;

use super::{
    effects::Edit,
    flavour::Flavour,
    messages::Page,
    schema::{Schema, camel, take},
};
use crate::{
    call::{Query, TenantCall},
    failure::{Cause, Failure, Result},
    model::{Address, Write},
};

const PARAMETERS: [&str; 27] = [
    "vmwareClusterId",
    "vmwareNodePoolId",
    "bareMetalClusterId",
    "bareMetalNodePoolId",
    "validateOnly",
    "allowMissing",
    "force",
    "etag",
    "updateMask",
    "pageSize",
    "pageToken",
    "filter",
    "upgradeConfig.clusterName",
    // These have no effect.
    "createConfig.adminClusterMembership",
    "createConfig.adminClusterName",
    "allowPreflightFailure",
    "skipValidations",
    "ignoreErrors",
    "returnPartialSuccess",
    "view",
    "alt",
    "$alt",
    "$.xgafv",
    "prettyPrint",
    "$prettyPrint",
    "fields",
    "quotaUser",
];

pub struct Request {
    pub call: Arc<TenantCall>,
    pub flavour: Flavour,
    /// `-` for all.
    pub location: String,
    pub query: Query,
    pub validate_only: bool,
    pub allow_missing: bool,
}

/// A message, apart from the two fields that are about the request.
pub struct Body {
    pub fields: Value,
    name: Option<Value>,
    etag: Option<Value>,
}

pub fn missing(name: &str) -> Failure {
    Cause::NotFound.with(format!("there is no {name}"))
}

pub fn taken(name: &str) -> Failure {
    Cause::AlreadyExists.with(format!("{name} exists already"))
}

impl Request {
    pub fn new(call: Arc<TenantCall>, flavour: Flavour, location: &str) -> Result<Self> {
        let query = call.query(&PARAMETERS, camel)?;
        let (validate_only, allow_missing) =
            (query.flag("validateOnly")?, query.flag("allowMissing")?);
        Ok(Self {
            call,
            flavour,
            location: location.to_owned(),
            query,
            validate_only,
            allow_missing,
        })
    }

    pub fn collection(&self, kind: &str) -> String {
        format!("{}{kind}s", self.flavour.prefix)
    }

    pub fn message(&self, kind: &str) -> String {
        format!("{}{kind}", self.flavour.title)
    }

    /// For a method that needs one location, which the tenant may use.
    pub fn parent(&self) -> Result<String> {
        self.call.site("location", &self.location)?;
        Ok(format!("projects/{}/locations/{}", self.call.tenant(), self.location))
    }

    pub fn address(&self, cluster: &str) -> Result<Address> {
        self.parent().map(|_| self.flavour.address(self.call.tenant(), &self.location, cluster))
    }

    /// For a list.
    pub fn covers(&self, site: &str) -> bool {
        ["-", site].contains(&self.location.as_str()) && self.call.site("location", site).is_ok()
    }

    pub fn body(&self, message: &str) -> Result<Body> {
        let mut fields = Schema::of(message).read("", self.call.json()?)?;
        let [name, etag] =
            ["name", "etag"].map(|path| take(&mut fields, path).filter(|text| text != ""));
        Ok(Body { fields, name, etag })
    }

    /// From the query, or else from the body's name.
    pub fn new_id(&self, kind: &str, body: &Body) -> Result<String> {
        let parameter = format!("{}{kind}Id", self.flavour.prefix);
        let named = body.name.as_ref().and_then(|name| name.as_str()?.rsplit('/').next());
        let id = self
            .query
            .text(&parameter)
            .or(named)
            .ok_or(Cause::Invalid.at(&parameter, "it is missing; add it"))?;
        validation::dns_label(&parameter, id, 63)?;
        Ok(id.to_owned())
    }

    /// Does what [`Self::wanted`] does, and also tells which fields the request writes.
    pub fn edit(
        &self,
        kind: &str,
        name: &str,
        body: Body,
        shown: Option<(Value, String)>,
    ) -> Result<(Edit, Write)> {
        let before = shown.as_ref().map_or(json!({}), |(shown, _)| shown.clone());
        let mask = self.query.text("updateMask").filter(|_| shown.is_some());
        let given = Schema::of(&self.message(kind)).update(json!({}), &body.fields, mask)?;
        let (after, write) = self.wanted(kind, name, body, shown)?;
        Ok((Edit { before, after, given }, write))
    }

    /// The message that the request asks for. `shown` is the resource's present one, with its etag.
    pub fn wanted(
        &self,
        kind: &str,
        name: &str,
        body: Body,
        shown: Option<(Value, String)>,
    ) -> Result<(Value, Write)> {
        let id = name.rsplit('/').next().unwrap_or_default();
        if body.name.is_some_and(|given| given != name && given != id) {
            return Err(Cause::Invalid
                .at("name", format!("the request is for {name}; write that, or leave it out")));
        }
        let (shape, condition) =
            (Schema::of(&self.message(kind)), body.etag.as_ref().and_then(Value::as_str));
        self.check(condition, shown.as_ref().map(|(_, etag)| etag.as_str()))?;
        let (wanted, excused) = match shown {
            None => (body.fields, Vec::new()),
            // What came through another API may lack a field that is required here.
            Some((shown, _)) => {
                let excused = shape.lacks("", &shown);
                (shape.update(shown, &body.fields, self.query.text("updateMask"))?, excused)
            }
        };
        if let Some(lack) =
            shape.lacks("", &wanted).into_iter().find(|lack| !excused.contains(lack))
        {
            return Err(lack);
        }
        let write = if condition.is_some() { Write::Always } else { Write::IfChanged };
        Ok((wanted, if self.validate_only { Write::Never } else { write }))
    }

    pub fn check(&self, condition: Option<&str>, etag: Option<&str>) -> Result<()> {
        if condition.is_none() || condition == etag {
            return Ok(());
        }
        Err(Cause::Stale.at("etag", "the resource has changed since; read it again"))
    }

    pub fn page<T: serde::Serialize>(
        &self,
        collection: &str,
        mut items: Vec<T>,
    ) -> Result<Page<T>> {
        if self.location != "-" {
            self.parent()?;
        }
        if self.query.text("filter").is_some() {
            return Err(Cause::Unserved.at("filter", "lists are not filtered here; leave it out"));
        }
        let size = self.query.number("pageSize")?.filter(|size| *size > 0).unwrap_or(50).min(1000);
        // Operations go by their age, and all else by name.
        let position = |item: &T| {
            let item = serde_json::json!(item);
            let began = item["metadata"]["createTime"].as_str().and_then(|at| at.parse().ok());
            let began = began.map_or(0, jiff::Timestamp::as_nanosecond);
            format!("{began:016x}{}", hex::encode(item["name"].as_str().unwrap_or_default()))
        };
        let next_page_token = self.query.page(&mut items, size, "pageToken", position)?;
        Ok(Page { items: [(collection.to_owned(), items)].into(), next_page_token })
    }
}
