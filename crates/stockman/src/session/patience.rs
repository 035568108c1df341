//! A short wait for a store or a manager that is starting or briefly away, and then a plain message.

use std::{error::Error, io, iter::successors, time::Duration};

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

pub const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);
const SILENT: &str = "it sends nothing back";

pub enum Setback {
    /// Why it does not work at present.
    Passing(String),
    Final(anyhow::Error),
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self::Final(error)
    }
}

impl From<kube::Error> for Setback {
    fn from(error: kube::Error) -> Self {
        match &error {
            // An API server that has just started does not know Stockman's kinds yet.
            kube::Error::Api(status) if status.code == 404 => {
                Self::Passing("it is still starting, or is no store of Stockman's".to_owned())
            }
            kube::Error::Api(status) if status.code < 500 && status.code != 429 => {
                Self::Final(error.into())
            }
            _ if has_timed_out(&error) => Self::Passing(SILENT.to_owned()),
            _ if is_broken_connection(&error) || matches!(error, kube::Error::Api(_)) => {
                Self::Passing(stockman_store::describe(&error))
            }
            _ => Self::Final(error.into()),
        }
    }
}

fn has_timed_out(error: &(dyn Error + 'static)) -> bool {
    let mut causes = successors(Some(error), |own| (*own).source());
    causes.any(|own| {
        own.downcast_ref::<io::Error>().is_some_and(|own| own.kind() == io::ErrorKind::TimedOut)
    })
}

pub fn is_broken_connection(error: &kube::Error) -> bool {
    matches!(error, kube::Error::HyperError(_) | kube::Error::Service(_))
}

/// Only for what is safe to repeat. `who` begins the message, and `advice` ends it.
pub async fn patiently<T, F: Future<Output = Result<T, Setback>>>(
    who: &str,
    advice: &str,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut cause = SILENT.to_owned();
    while let Ok(result) = timeout_at(deadline, attempt()).await {
        match result {
            Ok(value) => return Ok(value),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Passing(latest)) => cause = latest,
        }
        if Instant::now() + PAUSE >= deadline {
            break;
        }
        sleep(PAUSE).await;
    }
    Err(anyhow!("{who} has not answered for {} seconds: {cause}; {advice}", PATIENCE.as_secs()))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_is_briefly_away_is_waited_for_and_what_is_frozen_or_gone_is_named() {
        let tries = Cell::new(0);
        let back_after = async |most: u32| match tries.replace(tries.get() + 1) {
            count if count < most => Err(Setback::Passing("it refuses".to_owned())),
            count => Ok(count),
        };
        assert_eq!(patiently("the store", "look", || back_after(20)).await.unwrap(), 20);
        let gone = patiently("the store", "look", || back_after(u32::MAX)).await.unwrap_err();
        assert_eq!(gone.to_string(), "the store has not answered for 15 seconds: it refuses; look");
        let frozen = patiently::<(), _>("the store", "look", std::future::pending).await;
        assert!(frozen.unwrap_err().to_string().contains("sends nothing back"));
    }
}
