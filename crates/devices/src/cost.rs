//! An upper bound on the work of one selector. A tenant's claims are evaluated by the manager.

use cel::{
    IdedExpr,
    common::ast::{EntryExpr, Expr, LiteralValue},
};

/// The most steps that one selector may take for one device.
pub const LIMIT: u64 = 100_000;
/// A device has no more attributes than this, and none is longer than twice this.
const OF_A_DEVICE: u64 = 32;
/// Each of these can square the size of its input.
const MULTIPLYING: [&str; 3] = ["replace", "join", "format"];
const COMPILING_A_PATTERN: u64 = 1000;

#[derive(Clone, Copy)]
struct Bound {
    steps: u64,
    /// The size of its value: the items of a list or map, or the bytes of a text.
    size: u64,
}

fn children(node: &Expr) -> Vec<&IdedExpr> {
    match node {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(pair) => vec![&pair.key, &pair.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// `names` has the size of each variable that is in scope, the innermost last.
fn bound(node: &IdedExpr, names: &[(&str, u64)]) -> Bound {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => {
            Bound { steps: 1, size: text.len() as u64 + 1 }
        }
        Expr::Literal(LiteralValue::Bytes(bytes)) => {
            Bound { steps: 1, size: bytes.len() as u64 + 1 }
        }
        Expr::Ident(name) => {
            let known = names.iter().rev().find(|(variable, _)| variable == name);
            Bound { steps: 1, size: known.map_or(2 * OF_A_DEVICE, |(_, size)| *size) }
        }
        Expr::Comprehension(each) => {
            let range = bound(&each.iter_range, names);
            let first = bound(&each.accu_init, names);
            let rounds = if let Expr::List(list) = &each.iter_range.expr {
                list.elements.len() as u64
            } else {
                range.size
            };
            let inside =
                [names, &[(&each.iter_var, range.size), (&each.accu_var, first.size)]].concat();
            let step = bound(&each.loop_step, &inside);
            let gathered = rounds.saturating_mul(step.size).saturating_add(first.size);
            let result = bound(&each.result, &[names, &[(&each.accu_var, gathered)]].concat());
            let parts = [range.steps, first.steps, rounds.saturating_mul(step.steps), result.steps];
            Bound { steps: parts.into_iter().fold(1, u64::saturating_add), size: result.size }
        }
        other => {
            let parts: Vec<Bound> =
                children(other).into_iter().map(|child| bound(child, names)).collect();
            let sum = parts.iter().map(|part| part.size).fold(1, u64::saturating_add);
            let name = if let Expr::Call(call) = other { &*call.func_name } else { "" };
            let (work, size) = match name {
                name if MULTIPLYING.contains(&name) => {
                    (sum.saturating_mul(sum), sum.saturating_mul(sum))
                }
                "matches" => (COMPILING_A_PATTERN.saturating_add(sum), 1),
                "_&&_" | "_||_" | "!_" | "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_"
                | "@in" => (sum / 16, 1),
                "_[_]" => (0, parts.first().map_or(1, |whole| whole.size)),
                _ => (sum / 16, sum),
            };
            Bound {
                steps: parts
                    .iter()
                    .map(|part| part.steps)
                    .fold(work.saturating_add(1), u64::saturating_add),
                size,
            }
        }
    }
}

pub fn estimate(expression: &IdedExpr) -> u64 {
    bound(expression, &[]).steps
}

/// Whether the expression is no deeper than `limit`. This does not itself recurse.
pub fn is_shallow(expression: &IdedExpr, limit: usize) -> bool {
    let mut open = vec![(expression, 0)];
    while let Some((node, depth)) = open.pop().filter(|(_, depth)| *depth <= limit) {
        let below = match &node.expr {
            Expr::Comprehension(each) => {
                vec![&each.iter_range, &each.accu_init, &each.loop_step, &each.result]
            }
            other => children(other),
        };
        open.extend(below.into_iter().map(|child| (child, depth + 1)));
        if open.is_empty() {
            return true;
        }
    }
    false
}
