//! Who may be made a cluster's administrator by name.

use super::Problem;

pub const MOST_ADMIN_USERS: usize = 100;
const LONGEST_NAME: usize = 256;
/// Kubernetes and Stockman give these to strangers, nodes, service accounts and components.
const RESERVED_PREFIXES: [&str; 2] = ["system:", "stockman:"];

pub fn admin_user(field: &str, name: &str) -> Result<(), Problem> {
    if let Some(prefix) = RESERVED_PREFIXES.iter().find(|prefix| name.starts_with(**prefix)) {
        let message = format!("a name that starts with {prefix:?} is reserved; name a person");
        return Err(Problem::new(field, message));
    }
    let is_plain = name.trim() == name && !name.contains(char::is_control);
    if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
        let message = format!("write 1 to {LONGEST_NAME} plain characters, with no outer spaces");
        return Err(Problem::new(field, message));
    }
    Ok(())
}

pub fn admin_users(names: &[String]) -> Result<(), Problem> {
    const FIELD: &str = "spec.adminUsers";
    if names.len() > MOST_ADMIN_USERS {
        return Err(Problem::new(FIELD, format!("list at most {MOST_ADMIN_USERS}")));
    }
    let mut numbered = names.iter().enumerate();
    numbered.try_for_each(|(index, name)| admin_user(&format!("{FIELD}[{index}]"), name))
}
