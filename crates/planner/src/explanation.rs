//! The answer to `stockman why`.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// From the object that was asked about to the root cause. Empty when nothing waits.
    pub chain: Vec<Link>,
    pub advice: Option<String>,
    /// The end of the console's output, if the chain leads to a machine that has never enrolled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Link {
    pub object: String,
    pub reason: String,
    pub message: String,
}
