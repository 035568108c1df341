mod deletion;
mod faults;
mod fixtures;
mod reads;
mod writes;
