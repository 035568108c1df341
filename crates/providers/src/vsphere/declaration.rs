//! What the rest of Stockman knows of vSphere.

use std::sync::Arc;

use stockman_api::{AccessField, Capabilities, Declaration};

use super::{configuration, session::VSphere, spec::Spec};
use crate::{
    cloud::{Sessions, native_spec},
    registration::Registration,
};

pub const DECLARATION: Declaration = Declaration {
    name: "vsphere",
    capabilities: Capabilities {
        has_fixed_sizes: false,
        has_layer_2_network: true,
        ..Capabilities::CLOUD
    },
    required_access: &[AccessField::Secret, AccessField::Endpoint],
    native_spec: native_spec::<Spec>(),
};

pub const REGISTRATION: Registration = Registration {
    declaration: &DECLARATION,
    open: |context| Ok(Arc::new(Sessions::<VSphere>::new(&context.store))),
    first_site: None,
    site_on_this_host: None,
    read_configuration: Some(configuration::read),
};
