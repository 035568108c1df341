//! The console, in a real browser. The steps are in tests/console.

use crate::harness::*;

#[test]
#[ignore = "needs Chromium"]
fn an_operator_and_tenants_work_in_the_console() {
    let host = Host::new();
    host.run(r#"stockman up --empty; node "$REPO/tests/console/tour.js""#);
}
