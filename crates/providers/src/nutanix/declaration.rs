//! What the rest of Stockman knows of Nutanix.

use std::sync::Arc;

use stockman_api::{AccessField, Capabilities, Declaration};

use super::{configuration, session::Nutanix, spec::Spec};
use crate::{
    cloud::{Sessions, native_spec},
    registration::Registration,
};

pub const DECLARATION: Declaration = Declaration {
    name: "nutanix",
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
    open: |context| Ok(Arc::new(Sessions::<Nutanix>::new(&context.store))),
    first_site: None,
    site_on_this_host: None,
    read_configuration: Some(configuration::read),
};
