//! Brings each machine to the agent and the programs that this manager has for it.
//!
//! What a machine runs is pinned on its Machine, so a new release or a changed catalogue restarts
//! nothing by itself. `next` chooses whose pin moves, `step` sees one move through or takes it back,
//! `rejections` remembers what failed, and `turns` keeps the fleet to a few clusters at a time.

mod candidate;
mod holds;
mod next;
mod reconcile;
mod rejections;
mod step;
mod turns;

pub use reconcile::{pending, plan};
