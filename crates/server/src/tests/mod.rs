mod agents;
mod fixtures;
mod harness;
mod listeners;
mod operator;
mod simulated_operations;
