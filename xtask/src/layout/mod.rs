//! Holds the crates to their layers, and the modules of each crate to an order.

mod circles;
#[cfg(test)]
mod doc_paths;
mod layers;
pub mod modules;

use anyhow::{Result, ensure};

use crate::workspace::Workspace;

pub fn check() -> Result<()> {
    let workspace = Workspace::read()?;
    let mut problems = layers::violations(&workspace.packages);
    for root in workspace.packages.iter().flat_map(|package| package.crate_roots()) {
        let tree = modules::ModuleTree::load(root.strip_prefix(&workspace.root)?)?;
        problems.extend(circles::describe(&tree.imports()));
    }
    for problem in &problems {
        println!("{problem}");
    }
    ensure!(problems.is_empty(), "the layout has {} problems", problems.len());
    println!("The crates keep to their layers, and no modules import each other in a circle.");
    Ok(())
}
