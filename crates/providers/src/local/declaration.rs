//! What the rest of Stockman knows of `local`.

use std::sync::Arc;

use stockman_api::{Capabilities, Declaration};

use super::{machines::Local, site::first_site};
use crate::registration::Registration;

pub const DECLARATION: Declaration = Declaration {
    name: "local",
    capabilities: Capabilities {
        is_remote: false,
        is_simulated: false,
        shares_kernel: true,
        has_fixed_sizes: false,
        takes_listed_hosts: false,
        runs_on_hypervisors: false,
        filters_source_addresses: false,
        has_virtual_addresses: true,
        has_layer_2_network: true,
        provides_volumes: true,
        makes_firewalls: false,
        makes_load_balancers: false,
        load_balancers_filter_clients: false,
        interruption_notices: None,
    },
    required_access: &[],
    native_spec: None,
};

pub const REGISTRATION: Registration = Registration {
    declaration: &DECLARATION,
    open: |context| Ok(Arc::new(Local::new(context.host.clone()))),
    first_site: Some(first_site),
    site_on_this_host: None,
    read_configuration: None,
};
