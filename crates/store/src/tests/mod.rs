mod lease;
mod open;
mod write;
