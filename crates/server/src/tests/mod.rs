mod agents;
mod harness;
mod listeners;
mod operator;
mod people;
mod simulated_operations;
