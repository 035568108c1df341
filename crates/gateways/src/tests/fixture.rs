//! The shared fixture, with a gateway in front of it.

use std::{ops::Deref, sync::Arc};

use axum::Router;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, from_value};
use stockman_fixtures::http;
pub use stockman_fixtures::http::{Client, assert_says, key};

use crate::{Gateway, TokenRequest};

pub struct Manager {
    shared: http::Manager,
    pub gateway: Arc<Gateway>,
}

impl Deref for Manager {
    type Target = http::Manager;

    fn deref(&self) -> &http::Manager {
        &self.shared
    }
}

impl Manager {
    pub fn new() -> Self {
        let shared = http::Manager::new();
        let gateway = Gateway::new(shared.view.clone(), shared.audit.path().to_owned());
        Self { shared, gateway }
    }

    pub async fn client(&self, routes: Router, tenant: &str, grant: Value) -> Client {
        let token = self.gateway.create_token(token_request(tenant, grant)).await.unwrap().token.0;
        Client { routes, token }
    }
}

pub fn token_request(tenant: &str, grant: Value) -> TokenRequest {
    let expires = Timestamp::now() + SignedDuration::from_hours(1);
    TokenRequest {
        tenant: tenant.to_owned(),
        subject: None,
        grant: from_value(grant).unwrap(),
        expires,
    }
}
