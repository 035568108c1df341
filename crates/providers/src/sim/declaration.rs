//! What the rest of Stockman knows of `sim`.

use std::sync::Arc;

use stockman_api::{Capabilities, Declaration};

use super::{provider::Sim, site::first_site};
use crate::registration::Registration;

pub const DECLARATION: Declaration = Declaration {
    name: "sim",
    capabilities: Capabilities {
        is_remote: false,
        is_simulated: true,
        shares_kernel: false,
        has_fixed_sizes: false,
        takes_listed_hosts: false,
        runs_on_hypervisors: false,
        filters_source_addresses: false,
        has_virtual_addresses: true,
        has_layer_2_network: true,
        provides_volumes: false,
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
    open: |context| Ok(Arc::new(Sim::new(context.machines_dir.join("sim"))?)),
    first_site: Some(first_site),
    site_on_this_host: None,
    read_configuration: None,
};
