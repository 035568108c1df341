//! What the rest of Stockman knows of bare metal.

use std::sync::Arc;

use stockman_api::{AccessField, Capabilities, Declaration};

use super::session::BareMetal;
use crate::{cloud::Sessions, registration::Registration};

pub const DECLARATION: Declaration = Declaration {
    name: "baremetal",
    capabilities: Capabilities {
        takes_listed_hosts: true,
        filters_source_addresses: false,
        has_layer_2_network: true,
        ..Capabilities::CLOUD
    },
    required_access: &[AccessField::Secret],
    native_spec: None,
};

pub const REGISTRATION: Registration = Registration {
    declaration: &DECLARATION,
    open: |context| Ok(Arc::new(Sessions::<BareMetal>::new(&context.store))),
    first_site: None,
    site_on_this_host: None,
    read_configuration: None,
};
