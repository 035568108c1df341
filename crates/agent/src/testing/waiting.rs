//! Tasks that end with their test, and waiting for what they do.

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

pub const POLL: Duration = Duration::from_millis(2);

pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

#[track_caller]
pub fn until(condition: impl Fn() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    let deadline = Instant::now() + Duration::from_secs(30);
    async move {
        while !condition() {
            assert!(Instant::now() < deadline, "the condition at {caller} never held");
            tokio::time::sleep(POLL).await;
        }
    }
}
