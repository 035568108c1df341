//! Any one of Stockman's kinds, and the definitions that teach them to an API server.

use std::fmt;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps,
};
use kube::{
    CustomResourceExt,
    core::{ApiResource, ObjectMeta},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    BackupPolicy, Cluster, ClusterTemplate, ControlPlaneMachineSet, DeletedCluster,
    IssuedCredential, Machine, MachineAutoscaler, MachineHealthCheck, MachineSet, NodePool,
    ResourceClass, ResourceClassParameters, ScopeKey, Site, StoredCluster, Tenant, keys, schema,
};

macro_rules! kinds {
    ($($kind:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind { $($kind),* }

        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Object { $($kind(Box<$kind>)),* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind),*];

            pub fn resource(self) -> ApiResource {
                match self { $(Kind::$kind => $kind::api_resource()),* }
            }

            fn derived_crd(self) -> CustomResourceDefinition {
                match self { $(Kind::$kind => $kind::crd()),* }
            }

            fn read(self, value: &Value) -> Result<Object, FieldError> {
                match self {
                    $(Kind::$kind => serde_path_to_error::deserialize(value).map(Object::$kind)),*
                }
            }
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Object::$kind(_) => Kind::$kind),* }
            }

            pub fn meta(&self) -> &ObjectMeta {
                match self { $(Object::$kind(object) => &object.metadata),* }
            }

            pub fn meta_mut(&mut self) -> &mut ObjectMeta {
                match self { $(Object::$kind(object) => &mut object.metadata),* }
            }
        }

        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Object::$kind(Box::new(object))
            }
        })*
    };
}

kinds!(
    Site,
    Cluster,
    NodePool,
    ControlPlaneMachineSet,
    MachineSet,
    Machine,
    MachineHealthCheck,
    BackupPolicy,
    Tenant,
    MachineAutoscaler,
    ResourceClass,
    ResourceClassParameters,
    IssuedCredential,
    DeletedCluster,
    ClusterTemplate
);

pub type FieldError = serde_path_to_error::Error<serde_json::Error>;

impl Kind {
    pub fn is_namespaced(self) -> bool {
        !matches!(self, Kind::Site | Kind::BackupPolicy | Kind::Tenant | Kind::ClusterTemplate)
            && !self.is_record()
    }

    /// Returns true if only Stockman writes objects of this kind.
    pub fn is_record(self) -> bool {
        matches!(self, Kind::IssuedCredential | Kind::DeletedCluster)
    }

    /// Reads an object as the store holds it.
    pub fn parse(self, value: &Value) -> Result<Object, FieldError> {
        self.read(value).or_else(|_| {
            let mut normal = value.clone();
            schema::normalise(&mut normal, &self.schema());
            if self == Kind::Cluster {
                // A Cluster is read in two steps, and only the first can name a field.
                serde_path_to_error::deserialize::<_, StoredCluster>(&normal)?;
            }
            self.read(&normal)
        })
    }

    /// The OpenAPI schema of a whole object.
    pub fn schema(self) -> Value {
        json!(self.crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
    }

    pub fn crd_name(self) -> String {
        let resource = self.resource();
        format!("{}.{}", resource.plural, resource.group)
    }

    pub fn crd(self) -> CustomResourceDefinition {
        let mut crd = self.derived_crd();
        if let Some(spec) = spec_schema(&mut crd) {
            match self {
                Kind::Cluster => schema::as_overrides(spec),
                Kind::ClusterTemplate => put_cluster_schema_in(spec),
                _ => {}
            }
        }
        crd.metadata.labels =
            Some([(keys::MANAGED_BY_LABEL.to_owned(), keys::FIELD_MANAGER.to_owned())].into());
        for version in &mut crd.spec.versions {
            let validation = version.schema.as_mut();
            if let Some(root) = validation.and_then(|rules| rules.open_api_v3_schema.as_mut()) {
                schema::harden(root);
                if !self.is_record() {
                    begin_unobserved(root);
                }
            }
        }
        crd
    }
}

fn spec_schema(crd: &mut CustomResourceDefinition) -> Option<&mut JSONSchemaProps> {
    let root = crd.spec.versions.first_mut()?.schema.as_mut()?.open_api_v3_schema.as_mut()?;
    root.properties.as_mut()?.get_mut("spec")
}

/// To Helm and Flux an object with no status is healthy. With this one it is in progress, from the
/// moment that it is created until the manager has looked at it.
fn begin_unobserved(root: &mut JSONSchemaProps) {
    if let Some(status) = root.properties.as_mut().and_then(|fields| fields.get_mut("status")) {
        status.default = Some(JSON(json!({ "observedGeneration": -1 })));
    }
}

fn put_cluster_schema_in(template: &mut JSONSchemaProps) {
    let place = template.properties.as_mut().and_then(|fields| fields.get_mut("cluster"));
    if let Some((place, spec)) = place.zip(spec_schema(&mut Kind::Cluster.crd())) {
        schema::as_template(spec);
        *place = JSONSchemaProps { description: place.description.take(), ..spec.clone() };
    }
}

/// As kubectl spells it: `nodepool`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    pub kind: Kind,
    #[serde(rename = "namespace")]
    pub scope: ScopeKey,
    pub name: String,
}

impl Object {
    pub fn key(&self) -> ObjectKey {
        ObjectKey {
            kind: self.kind(),
            scope: ScopeKey::of(self.meta()),
            name: self.meta().name.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
