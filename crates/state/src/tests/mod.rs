mod agents;
mod harness;
mod images;
mod inventory;
mod objects;
mod passes;
mod secrets;
