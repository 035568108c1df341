mod lease;
mod open;
mod rotation;
mod write;
