//! `why`.

use anyhow::{Result, bail};
use serde_json::json;
use stockman_planner::Explanation;
use stockman_server::operator::{WHY, WHY_POD};

use crate::{
    cli::Why,
    session::{Location, Session},
    target,
    terminal::{print_data, printable, say},
};

pub async fn why(location: &Location, args: Why) -> Result<()> {
    let session = Session::open(location).await?;
    let words: Vec<&str> = args.selection.words.iter().flat_map(|word| word.split('/')).collect();
    let (key, explanation, deepest): (String, Explanation, usize) = match words[..] {
        // The links after the first are one for each pool, so they are all indented alike.
        ["pod" | "pods" | "po", name] => {
            let asked = (name, &args.selection.namespace.name);
            (format!("pod/{name}"), session.operator().await?.post(WHY_POD, &asked).await?, 1)
        }
        _ => {
            let [key] = &target::named(&session, &args.selection).await?[..] else {
                bail!("name one object, as in nodepool/workers");
            };
            (key.to_string(), session.operator().await?.get(WHY, key).await?, usize::MAX)
        }
    };
    if let Some(format) = args.output {
        return print_data(&json!(explanation), format);
    }
    if explanation.chain.is_empty() {
        say!("{key} is waiting for nothing.")?;
    }
    for (depth, link) in explanation.chain.iter().enumerate() {
        say!("{}{}: {}", "  ".repeat(depth.min(deepest)), link.object, printable(&link.message))?;
    }
    if let Some(console) = &explanation.console {
        say!("\nThe end of its console's output:")?;
        console.lines().try_for_each(|line| say!("  {}", printable(line)))?;
    }
    Ok(explanation
        .advice
        .iter()
        .try_for_each(|advice| say!("\nWhat to do: {}", printable(advice)))?)
}
