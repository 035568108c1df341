mod agents;
mod harness;
mod listeners;
mod operator;
mod simulated_operations;
