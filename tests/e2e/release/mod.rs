//! What `cargo xtask dist` made, installed as a stranger would. `cargo xtask release` runs these.

mod chart;
mod guest;
mod monitoring;
mod old_home;
mod other_hosts;
mod packages;

use crate::harness::*;

const DIST: &str = r#""$REPO"/target/dist"#;

/// `setup` puts some other `stockman` first on the path.
fn up_runs_a_pod(host: &Host, setup: &str) {
    host.run(&format!(
        r#"{setup}
        [[ $(command -v stockman) == "$HOME"/* ]]
        stockman up --timeout 3m"#
    ));
    let demo = host.cluster("demo");
    demo.deploy_hello();
    assert_says(&demo.kubectl("logs deployment/hello"), &["hello from"]);
}
