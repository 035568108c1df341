mod act;
mod backups;
mod harness;
mod instances;
mod loops;
mod observe;
mod simulated_provider;
