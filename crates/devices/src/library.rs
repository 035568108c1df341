//! What Kubernetes adds to CEL for devices: quantities, versions and `cel.bind`.

use std::{
    cmp::Ordering,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{ComprehensionExpr, Expr, ListExpr, LiteralValue},
    extensions,
    extractors::This,
    objects::Opaque,
    parser::{Macro, MacroExprHelper},
};
use stockman_api::quantity;

type CelResult<T> = Result<T, ExecutionError>;

#[derive(Debug, PartialEq, Eq)]
enum Ordered {
    /// The amount is in thousandths.
    Quantity(i128),
    Version(semver::Version),
}

impl Opaque for Ordered {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "quantity",
            Self::Version(_) => "semver",
        }
    }
}

pub fn quantity(text: &str) -> Option<Value> {
    Some(Value::Opaque(Arc::new(Ordered::Quantity(quantity::parse(text)?))))
}

pub fn version(text: &str) -> Option<Value> {
    let version = semver::Version { build: semver::BuildMetadata::EMPTY, ..text.parse().ok()? };
    Some(Value::Opaque(Arc::new(Ordered::Version(version))))
}

fn ordered(value: &Value) -> Option<&Ordered> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

fn wrong(function: &str) -> ExecutionError {
    ExecutionError::function_error(function, "it does not take such a value")
}

fn compare(one: &Value, other: &Value) -> CelResult<Ordering> {
    match (ordered(one), ordered(other)) {
        (Some(Ordered::Quantity(one)), Some(Ordered::Quantity(other))) => Ok(one.cmp(other)),
        (Some(Ordered::Version(one)), Some(Ordered::Version(other))) => Ok(one.cmp(other)),
        _ => Err(wrong("compareTo")),
    }
}

fn part(name: &str, of: &Value) -> CelResult<i64> {
    let number = match (name, ordered(of)) {
        ("major", Some(Ordered::Version(version))) => Some(version.major.into()),
        ("minor", Some(Ordered::Version(version))) => Some(version.minor.into()),
        ("patch", Some(Ordered::Version(version))) => Some(version.patch.into()),
        ("asInteger", Some(Ordered::Quantity(milli))) if milli % 1000 == 0 => Some(milli / 1000),
        _ => None,
    };
    number.and_then(|number: i128| number.try_into().ok()).ok_or_else(|| wrong(name))
}

/// `cel.bind(name, value, result)`: a loop over nothing, whose accumulator is the name.
fn bind(
    helper: &mut MacroExprHelper<'_>,
    target: &Option<IdedExpr>,
    arguments: &[IdedExpr],
) -> Option<IdedExpr> {
    let (Expr::Ident(namespace), [name, value, result]) = (&target.as_ref()?.expr, arguments)
    else {
        return None;
    };
    let Expr::Ident(name) = &name.expr else { return None };
    let bound = ComprehensionExpr {
        iter_range: helper.next_expr(Expr::List(ListExpr::new(Vec::new()))),
        iter_var: "#unused".to_owned(),
        iter_var2: None,
        accu_var: name.clone(),
        accu_init: value.clone(),
        loop_cond: helper.next_expr(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: helper.next_expr(Expr::Ident(name.clone())),
        result: result.clone(),
    };
    (namespace == "cel").then(|| helper.next_expr(Expr::Comprehension(Box::new(bound))))
}

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    // These fail only on a clash of names, and a test calls each.
    env.add_extension(extensions::strings).ok();
    env.add_macro(Macro::receiver("bind", 3, |helper, target, arguments| {
        Ok(bind(helper, target, arguments))
    }))
    .ok();
    Arc::new(env)
});

pub fn context() -> Context<'static, 'static> {
    let mut context = Context::with_env(ENV.clone());
    context
        .add_function("quantity", |text: Arc<String>| -> CelResult<Value> {
            quantity(&text).ok_or_else(|| wrong("quantity"))
        })
        .ok();
    context
        .add_function("semver", |text: Arc<String>| -> CelResult<Value> {
            version(&text).ok_or_else(|| wrong("semver"))
        })
        .ok();
    context.add_function("isQuantity", |text: Arc<String>| quantity(&text).is_some()).ok();
    context.add_function("isSemver", |text: Arc<String>| version(&text).is_some()).ok();
    context
        .add_function("compareTo", |This(one): This<Value>, other: Value| {
            compare(&one, &other).map(|order| order as i64)
        })
        .ok();
    for (name, wanted) in [("isGreaterThan", Ordering::Greater), ("isLessThan", Ordering::Less)] {
        context
            .add_function(name, move |This(one): This<Value>, other: Value| {
                compare(&one, &other).map(|order| order == wanted)
            })
            .ok();
    }
    for name in ["major", "minor", "patch", "asInteger"] {
        context.add_function(name, move |This(of): This<Value>| part(name, &of)).ok();
    }
    context
}
