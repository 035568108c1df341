//! Finds the files that import each other in a circle.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

use super::modules::Imports;

/// Describes circles until every import that is part of one has been shown, the shortest first.
pub fn describe(imports: &Imports) -> Vec<String> {
    let mut circles = Vec::new();
    for (file, sources) in imports {
        for source in sources.keys() {
            if let Some(way_back) = shortest_route(imports, source, file) {
                circles.push([&[file.as_path()], &way_back[..]].concat());
            }
        }
    }
    circles.sort_by_key(Vec::len);

    let mut shown = BTreeSet::new();
    let mut descriptions = Vec::new();
    for circle in &circles {
        if shown.contains(&circle[..2]) {
            continue;
        }
        let mut text = "these files import each other in a circle:".to_owned();
        for step in circle.windows(2) {
            shown.insert(step);
            let name = &imports[step[0]][step[1]];
            text += &format!("\n  {} uses {name} of {}", step[0].display(), step[1].display());
        }
        descriptions.push(text);
    }
    descriptions
}

/// The route includes both of its ends.
fn shortest_route<'a>(imports: &'a Imports, from: &'a Path, to: &Path) -> Option<Vec<&'a Path>> {
    let mut routes = BTreeMap::from([(from, vec![from])]);
    let mut queue = VecDeque::from([from]);
    while let Some(file) = queue.pop_front() {
        for next in imports.get(file).into_iter().flat_map(BTreeMap::keys) {
            if !routes.contains_key(next.as_path()) {
                routes.insert(next, [&routes[file][..], &[next.as_path()]].concat());
                queue.push_back(next);
            }
        }
    }
    routes.remove(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn circles(edges: &[(&str, &str)]) -> Vec<String> {
        let mut imports = Imports::new();
        for (file, source) in edges {
            imports.entry(file.into()).or_default().insert(source.into(), "X".to_owned());
        }
        let steps =
            |text: &String| text.lines().skip(1).map(str::trim).collect::<Vec<_>>().join(", ");
        describe(&imports).iter().map(steps).collect()
    }

    #[test]
    fn each_circle_is_shown_once_and_a_diamond_is_none() {
        assert_eq!(circles(&[("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")]), [""; 0]);
        assert_eq!(
            circles(&[("a", "b"), ("b", "c"), ("c", "a"), ("c", "d"), ("d", "e"), ("e", "d")]),
            ["d uses X of e, e uses X of d", "a uses X of b, b uses X of c, c uses X of a"]
        );
    }
}
