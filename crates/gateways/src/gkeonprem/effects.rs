//! Which of the fields that are kept as they were written also act on the model.
//!
//! A resource may hold such a field from a release in which it had no effect. Acting on it could
//! replace machines unasked, so it lies dormant until a request writes it again.

use serde_json::{Value, json};

use super::schema::get;
use crate::{failure::Result, model::Stored};

/// An object whose keys are the fields that are in effect.
const IN_EFFECT: &str = "stockman.dev/gkeonprem-in-effect";

/// One request's change to a message.
pub struct Edit {
    pub before: Value,
    pub after: Value,
    /// Only what the request itself sets.
    pub given: Value,
}

impl Edit {
    pub fn changes(&self, path: &str) -> bool {
        get(&self.before, path) != get(&self.after, path)
    }

    pub fn writes(&self, path: &str) -> bool {
        self.changes(path) || !get(&self.given, path).is_null()
    }

    /// Has `apply` carry out the field, if it is written. A dormant value that cannot be carried out
    /// may stay, so that a client which sends the whole resource can still edit the rest.
    pub fn carry_out<T: Stored>(
        &self,
        object: &mut T,
        path: &str,
        apply: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        if !self.writes(path) {
            return Ok(());
        }
        let mut changed = object.clone();
        match apply(&mut changed) {
            Ok(()) => *object = changed,
            Err(_) if !self.changes(path) && !is_in_effect(object, path) => return Ok(()),
            Err(failure) => return Err(failure),
        }
        mark(object, path, is_set(&self.after, path))
    }
}

pub fn is_set(message: &Value, path: &str) -> bool {
    ![Value::Null, json!(""), json!("0"), json!([]), json!({})].contains(get(message, path))
}

pub fn is_in_effect(object: &impl Stored, path: &str) -> bool {
    object.kept(IN_EFFECT)[path] == true
}

pub fn mark(object: &mut impl Stored, path: &str, is_in_effect: bool) -> Result<()> {
    let mut marks = object.kept(IN_EFFECT);
    if is_in_effect {
        marks[path] = json!(true);
    } else if let Some(marks) = marks.as_object_mut() {
        marks.remove(path);
    }
    object.keep(IN_EFFECT, &marks)
}

/// Returns what a condition says of those fields, if any of them is dormant.
pub fn dormant(object: &impl Stored, shown: &Value, paths: &[&str]) -> Option<String> {
    let dormant = paths.iter().filter(|path| is_set(shown, path) && !is_in_effect(object, path));
    let names = dormant.copied().collect::<Vec<_>>().join(", ");
    (!names.is_empty())
        .then(|| format!("these have no effect until they are written again: {names}"))
}
