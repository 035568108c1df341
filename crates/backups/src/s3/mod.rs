//! A backup repository in an S3 bucket.

mod bucket;
#[cfg(test)]
mod tests;
mod transport;

pub use bucket::Bucket;
