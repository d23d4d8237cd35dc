//! Health rules that users write in CEL, and the expressions of `outputs`.
//!
//! The shape of an expression is limited when it is compiled, and its cost when it is evaluated.

mod cost;
pub mod query;

use std::sync::{Arc, LazyLock};

use cel::{
    Context, Env, IdedExpr, Program,
    common::ast::{EntryExpr, Expr},
};

use self::cost::Meter;
use super::status::{Detail, Health};
use crate::{
    api::HealthCheck,
    object::{Digest, Live, ObjectId},
    text::{Location, Problem},
};

const MAX_NESTING: usize = 32;
const MAX_LOOPS: usize = 6;
const MAX_LOOP_NESTING: usize = 2;
/// About 500,000 steps, or 32 MiB read or allocated.
const MAX_COST: usize = 32 << 20;
/// An evaluation within this takes about as long as reading the object did.
const SMALL_COST: usize = 256 << 10;

/// The compiled `healthChecks` of one manifest.
#[derive(Default)]
pub struct CelChecks(Vec<Arc<CelCheck>>);

pub struct CelCheck {
    /// Of its expressions.
    pub digest: Digest,
    group: String,
    kind: String,
    name: Option<String>,
    namespace: Option<String>,
    ready: IdedExpr,
    failed: Option<IdedExpr>,
}

impl CelChecks {
    pub fn compile(checks: &[HealthCheck]) -> Result<Self, Problem> {
        let compile_one = |(index, check): (usize, &HealthCheck)| {
            CelCheck::compile(check).map(Arc::new).map_err(|(field, problem)| {
                Problem::invalid(&Location::field(format!("spec.healthChecks[{index}].{field}")), problem)
            })
        };
        checks.iter().enumerate().map(compile_one).collect::<Result<_, _>>().map(Self)
    }

    /// The first check that fits.
    pub fn get(&self, id: &ObjectId) -> Option<&Arc<CelCheck>> {
        let fits =
            |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        self.0.iter().find(|check| {
            id.group_kind() == (&check.group, &check.kind)
                && fits(&check.name, &id.name)
                && fits(&check.namespace, &id.namespace)
        })
    }
}

fn compile(text: &str) -> Result<IdedExpr, String> {
    let program = Program::compile(text).map_err(|failure| {
        let first = failure.errors.first();
        first.map_or_else(
            || "invalid CEL".to_owned(),
            |e| format!("invalid CEL at column {}: {}", e.pos.1, e.msg),
        )
    })?;
    limit(program.expression(), 0, 0, &mut 0)?;
    let mut expression = program.expression().clone();
    cost::instrument(&mut expression);
    Ok(expression)
}

fn limit(node: &IdedExpr, depth: usize, enclosing_loops: usize, loops: &mut usize) -> Result<(), String> {
    if depth > MAX_NESTING {
        return Err(format!("the expression is nested deeper than {MAX_NESTING} levels"));
    }
    let children: Vec<&IdedExpr> = match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map
            .entries
            .iter()
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(_) => Vec::new(),
            })
            .collect(),
        Expr::Comprehension(each) => {
            *loops += 1;
            if *loops > MAX_LOOPS || enclosing_loops >= MAX_LOOP_NESTING {
                return Err(format!(
                    "the expression may use all, exists, filter and map at most {MAX_LOOPS} times in total, nested at most {MAX_LOOP_NESTING} deep"
                ));
            }
            limit(&each.loop_step, depth + 1, enclosing_loops + 1, loops)?;
            vec![&each.iter_range]
        }
        Expr::Struct(_) => return Err("struct literals are not supported".into()),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    };
    children.into_iter().try_for_each(|child| limit(child, depth + 1, enclosing_loops, loops))
}

impl CelCheck {
    /// The error has the field that is wrong, and what is wrong with it.
    pub(super) fn compile(check: &HealthCheck) -> Result<Self, (&'static str, String)> {
        let compile = |field, text: &str| compile(text).map_err(|problem| (field, problem));
        Ok(Self {
            digest: Digest::of(std::iter::once(&check.ready).chain(&check.failed)),
            group: check.group.clone().unwrap_or_default(),
            kind: check.kind.clone(),
            name: check.name.clone(),
            namespace: check.namespace.clone(),
            ready: compile("ready", &check.ready)?,
            failed: check.failed.as_ref().map(|text| compile("failed", text)).transpose()?,
        })
    }

    pub fn assess(&self, live: &Live) -> Health {
        let message =
            "its health check goes over the cost limit; simplify the expression in spec.healthChecks";
        self.assess_within(live, MAX_COST).unwrap_or_else(|| Health::Failed(Detail::new(message)))
    }

    /// `None` if the evaluation is too costly to run on an async thread.
    pub fn assess_if_cheap(&self, live: &Live) -> Option<Health> {
        self.assess_within(live, SMALL_COST)
    }

    fn assess_within(&self, live: &Live, limit: usize) -> Option<Health> {
        if live.is_deleting() {
            return Some(Health::Progressing(Detail::new("being deleted")));
        }
        let (context, meter) = context_for(live.json(), limit);
        let run = |expression: &IdedExpr| match context.resolve(expression) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("the result is not a boolean".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let waiting = Detail::new("the ready expression of its health check is not true");
        let health = if self.failed.as_ref().is_some_and(|failed| run(failed) == Ok(true)) {
            Health::Failed(Detail::new("the failed expression of its health check is true"))
        } else {
            match run(&self.ready) {
                Ok(true) => Health::Healthy,
                Ok(false) => Health::Progressing(waiting),
                Err(error) => Health::Progressing(waiting.quoting(&error)),
            }
        };
        (!meter.is_exhausted()).then_some(health)
    }
}

/// Whether one of our CRDs' rules says no to a value. One that cannot be evaluated does not.
pub fn refutes(rule: &str, value: &serde_json::Value) -> bool {
    let (context, _) = context_for(value, MAX_COST);
    compile(rule).is_ok_and(|rule| matches!(context.resolve(&rule), Ok(cel::Value::Bool(false))))
}

fn context_for(value: &serde_json::Value, limit: usize) -> (Context<'static, 'static>, Arc<Meter>) {
    static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));
    let mut context = Context::with_env(STANDARD_LIBRARY.clone());
    context.add_variable_from_value("self", to_cel(value));
    let meter = Meter::install(&mut context, limit);
    (context, meter)
}

/// Whole numbers become `int`, as in Kubernetes. Through serde they would become `uint`.
fn to_cel(value: &serde_json::Value) -> cel::Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => cel::Value::Null,
        Json::Bool(value) => (*value).into(),
        Json::Number(n) => n.as_i64().map_or_else(|| n.as_f64().unwrap_or_default().into(), cel::Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(list) => list.iter().map(to_cel).collect::<Vec<_>>().into(),
        Json::Object(map) => map
            .iter()
            .map(|(k, v)| (k.clone(), to_cel(v)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Reason;

    fn reason(ready: &str, status: &serde_json::Value) -> Option<Reason> {
        let failed = Some(compile("self.status.phase == 'Broken'").unwrap());
        let check = CelCheck {
            digest: Digest::of([""]),
            group: String::new(),
            kind: String::new(),
            name: None,
            namespace: None,
            ready: compile(ready).unwrap(),
            failed,
        };
        check.assess(&Live::of(json!({"status": status}))).status(false).err().map(|b| b.reason)
    }

    #[test]
    fn a_check_can_be_for_one_name_or_namespace() {
        let checks = json!([{"kind": "A", "name": "a", "ready": "true"}, {"kind": "A", "namespace": "n", "ready": "true"}]);
        let checks = CelChecks::compile(&serde_json::from_value::<Vec<_>>(checks).unwrap()).unwrap();
        let found = |namespace, name| {
            checks.get(&ObjectId::new("", "A", namespace, name)).map(|check| check.name.is_some())
        };
        assert_eq!([found("n", "a"), found("n", "b"), found("m", "b")], [Some(true), Some(false), None]);
    }

    #[test]
    fn only_true_is_healthy() {
        let rule = "self.status.count + 1 == 3 && self.status.parts.all(p, p.up)";
        assert_eq!(reason(rule, &json!({"count": 2, "parts": [{"up": true}]})), None);
        assert_eq!(reason(rule, &json!({"count": 2, "parts": [{"up": false}]})), Some(Reason::Progressing));
        assert_eq!(reason(rule, &json!({})), Some(Reason::Progressing));
        assert_eq!(reason("'yes'", &json!({})), Some(Reason::Progressing));
        assert_eq!(reason("true", &json!({"phase": "Broken"})), Some(Reason::Unhealthy));
    }

    fn large_object() -> serde_json::Value {
        let data: serde_json::Value = (0..3000).map(|n| (format!("key-{n}"), format!("value-{n}"))).collect();
        json!({"data": data, "uid": "0123456789abcdef0123456789abcdef0123", "text": "x".repeat(500_000)})
    }

    #[test]
    fn metering_changes_no_result() {
        let object = json!({"a": {"b": [1, 2, 3]}, "name": "web-1"});
        for text in [
            "self.a.b.map(x, x * 2).filter(x, x > 2)",
            "self.a.b.map(x, x > 1, [x, {'k': x}])",
            "self.a.b.exists_one(x, x == 2) && has(self.a.b) && !has(self.a.c) && 'b' in self.a && 2 in self.a.b",
            "[0, 1].exists(x, 1 / x == 1) && ![0, 2].all(x, 2 / x == 2) && (self.missing || true)",
            "self.a.b.all(x, self.a.b.exists(y, x == y)) ? self.a['b'][1] + size(self.name) : self.a.size()",
            "self.name.matches('^\\\\w{1,63}-[0-9]$') && !self.name.matches('z') && self.name.startsWith('web')",
            "type(self.name) == string && type(self.a) == map",
            "optional.of(self.name).value() + string(optional.none().orValue(7))",
        ] {
            let (context, _) = context_for(&object, MAX_COST);
            let expected = Program::compile(text).unwrap().execute(&context).unwrap();
            assert_eq!(context.resolve(&compile(text).unwrap()), Ok(expected), "{text}");
        }
    }

    #[test]
    fn work_in_proportion_to_a_large_object_is_within_the_cost_limit() {
        for rule in [
            "self.status.data.all(k, k in self.status.data && self.status.data[k].matches('^value-[0-9]+$'))",
            "self.status.data.map(k, self.status.data[k]).filter(v, v != '').size() == size(self.status.data)",
            "self.status.text.matches('^x+$') && !self.status.text.contains('y')",
        ] {
            assert_eq!(reason(rule, &large_object()), None, "{rule}");
        }
    }

    #[test]
    fn what_would_take_long_or_fill_the_memory_is_stopped() {
        let sum = ["a"; 21].join("+");
        for rule in [
            "self.status.data.all(a, self.status.data.all(b, a == b || self.status.data[a] != self.status.data[b]))",
            &format!("[self.status.uid]{} != []", format!(".map(a, {sum})").repeat(6)),
            "self.status.data.map(k, self.status.text) != []",
            "self.status.data.all(k, self == self)",
            "self.status.data.all(k, size(self.status.text) > 0) || true",
            "self.status.data.all(k, !('z' + k).matches('\\\\w{50}' + k))",
            "self.status.text.matches('(x{1,100}){1,100}y')",
            "'a'.matches(self.status.text)",
            "[optional.of(self.status)].all(o, self.status.data.all(k, has(o.data.a) != null))",
        ] {
            assert_eq!(reason(rule, &large_object()), Some(Reason::Unhealthy), "{rule}");
        }
    }

    #[test]
    fn an_error_does_not_copy_the_list_that_it_is_about() {
        let (context, _) = context_for(&json!(["item"]), MAX_COST);
        assert_eq!(context.resolve(&compile("self[0.0]").unwrap()), Ok("item".into()));
        for text in ["self[0.5]", "self[1e300]", "self[0.0 / 0.0]"] {
            assert!(!format!("{:?}", context.resolve(&compile(text).unwrap()).unwrap_err()).contains("item"));
        }
    }

    #[test]
    fn what_is_broken_or_could_run_away_is_refused() {
        let cases = [
            "self.".to_owned(),
            "A{b: 1}".to_owned(),
            "self.a.all(x, self.a.all(y, self.a.all(z, true)))".to_owned(),
            format!("[1]{}", ".map(x, [x, x])".repeat(7)),
            format!("{}1{}", "[".repeat(500), "]".repeat(500)),
            "1+".repeat(500) + "1",
        ];
        for text in cases {
            let thread = std::thread::Builder::new().stack_size(crate::cli::THREAD_STACK_BYTES);
            assert!(thread.spawn(move || compile(&text).is_err()).unwrap().join().unwrap());
        }
    }
}
