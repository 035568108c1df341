//! Why a node cannot take a pod.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FailedPredicate {
    #[error("it takes no new pods")]
    Closed,
    #[error("it has too little {0}")]
    Resource(String),
    #[error("the pod does not tolerate its taint {0}")]
    Taint(String),
    #[error("the pod's node selector or affinity rules it out")]
    Selector,
    #[error("host port {0} is taken there")]
    Port(u16),
    #[error("the pod's affinity finds no pod near it")]
    Affinity,
    #[error("anti-affinity keeps the pod away from it")]
    AntiAffinity,
    #[error("the pod would be spread too unevenly over {0}")]
    Spread(String),
    #[error("volume claim {0} cannot be used there")]
    Volume(String),
    #[error("{0} does not exist")]
    Missing(String),
    #[error("claim {0} is allocated elsewhere")]
    Allocated(String),
    #[error("it is not among the suitableNodes of class {0}")]
    Unsuitable(String),
    #[error("it has no devices of class {class} that claim {claim} can use")]
    Devices { claim: String, class: String },
    #[error("a selector of {of} fails: {cause}")]
    Cel { of: String, cause: String },
}
