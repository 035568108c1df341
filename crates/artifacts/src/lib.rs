//! The catalogue of programs that Stockman runs, and their verified cache.

mod archive;
mod cache;
mod catalogue;
mod debian;
mod download;
mod error;
mod held;
mod images;
mod package;
mod programs;
mod unpack;
mod upstream;

pub use cache::{Cache, Files};
pub use catalogue::Catalogue;
pub use download::Progress;
pub use error::{Error, Result};
pub use held::HeldPrograms;
pub use images::image_names;
pub use programs::{Programs, not_at_hand, out_of_reach};
pub use upstream::{RELEASES_URL, published_release};
