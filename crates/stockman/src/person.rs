//! Who is running this command, for credentials and for audit logs.

use nix::unistd::{User, getuid};
use stockman_api::validation;

/// A container may have no name for its user.
const UNNAMED: &str = "operator";

/// The login name, which sudo hands on.
pub fn name() -> String {
    let own = || Some(User::from_uid(getuid()).ok()??.name);
    let login = std::env::var("SUDO_USER").ok().filter(|_| getuid().is_root()).or_else(own);
    login.filter(|name| validation::user_name("", name).is_ok()).unwrap_or(UNNAMED.to_owned())
}
