//! The static files, which are built into the binary.

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Redirect,
    routing::get,
};
use tower_http::set_header::SetResponseHeaderLayer;

/// Nothing comes from another host, no other page may frame these, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../static/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files!(
    "index.html",
    "console.css",
    "icon.svg",
    "main.js",
    "api.js",
    "dom.js",
    "parts.js",
    "dialog.js",
    "plans.js",
    "actions.js",
    "why.js",
    "sign-in.js",
    "fleet.js",
    "templates.js",
    "access.js",
    "cluster.js",
    "pools.js",
    "machines.js",
    "backups.js",
    "events.js"
);

pub fn routes() -> Router {
    let mut routes = Router::new();
    for &(name, content) in FILES {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/javascript"),
        };
        routes = routes
            .route(&format!("/console/{path}"), get(([(header::CONTENT_TYPE, kind)], content)));
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    for (name, value) in headers {
        routes = routes
            .route_layer(SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value)));
    }
    let home = get(Redirect::temporary("/console/"));
    routes.route("/", home.clone()).route("/console", home)
}
