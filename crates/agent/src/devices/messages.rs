//! The kubelet's messages for DRA.

use std::collections::HashMap;

use prost::Message;

/// To be prepared, or unprepared.
#[derive(Message)]
pub struct Claims {
    #[prost(message, repeated, tag = "1")]
    pub claims: Vec<Claim>,
}

#[derive(Message)]
pub struct Claim {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub name: String,
}

/// By uid. An empty one also answers for a claim that was unprepared.
#[derive(Message)]
pub struct Outcomes {
    #[prost(map = "string, message", tag = "1")]
    pub claims: HashMap<String, Outcome>,
}

#[derive(Message, PartialEq)]
pub struct Outcome {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Prepared>,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Message, PartialEq)]
pub struct Prepared {
    #[prost(string, repeated, tag = "1")]
    pub requests: Vec<String>,
    #[prost(string, tag = "2")]
    pub pool: String,
    #[prost(string, tag = "3")]
    pub device: String,
    #[prost(string, repeated, tag = "4")]
    pub cdi_ids: Vec<String>,
}
