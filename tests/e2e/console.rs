//! The console, in a real browser. The steps are in tests/console.

use crate::harness::*;

fn browse(script: &str) {
    Host::new().run(&format!(r#"node "$REPO"/tests/console/{script}"#));
}

#[test]
#[ignore = "needs Chromium"]
fn an_operator_and_tenants_work_in_the_console() {
    browse("tour.js");
}

#[test]
#[ignore = "needs Chromium"]
fn an_operator_does_the_daily_work() {
    browse("daily-work.js operator");
}

#[test]
#[ignore = "needs Chromium"]
fn a_tenant_does_the_daily_work() {
    browse("daily-work.js tenant");
}

#[test]
#[ignore = "needs Chromium"]
fn no_race_or_failed_request_misleads() {
    browse("mishaps.js");
}
