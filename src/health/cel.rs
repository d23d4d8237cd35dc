//! Health rules that users write in CEL.
//!
//! The interpreter has no cost limit, so the shape of an expression is limited instead, and
//! callers evaluate off the async threads.

use std::sync::Arc;

use cel::{
    Context, IdedExpr, Program,
    common::ast::{EntryExpr, Expr},
};

use super::{Detail, Health};
use crate::{
    api::manifest::HealthCheck,
    object::{Live, ObjectId},
    render::{Location, Problem},
};

const MAX_NESTING: usize = 32;
const MAX_LOOPS: usize = 6;
const MAX_LOOP_NESTING: usize = 2;

/// The compiled `healthChecks` of one manifest.
#[derive(Default)]
pub struct CelChecks(Vec<Arc<CelCheck>>);

pub struct CelCheck {
    group: String,
    kind: String,
    ready: Program,
    failed: Option<Program>,
}

impl CelChecks {
    pub fn compile(checks: &[HealthCheck]) -> Result<Self, Problem> {
        let compile_one = |(index, check): (usize, &HealthCheck)| {
            let compile = |field, text: &str| {
                compile(text).map_err(|problem| {
                    Problem::invalid(&Location::field(format!("spec.healthChecks[{index}].{field}")), problem)
                })
            };
            Ok(Arc::new(CelCheck {
                group: check.group.clone().unwrap_or_default(),
                kind: check.kind.clone(),
                ready: compile("ready", &check.ready)?,
                failed: check.failed.as_ref().map(|text| compile("failed", text)).transpose()?,
            }))
        };
        checks.iter().enumerate().map(compile_one).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Arc<CelCheck>> {
        self.0.iter().find(|check| id.group_kind() == (&check.group, &check.kind))
    }
}

fn compile(text: &str) -> Result<Program, String> {
    let program = Program::compile(text).map_err(|failure| {
        let first = failure.errors.first();
        first.map_or_else(
            || "invalid CEL".to_owned(),
            |e| format!("invalid CEL at column {}: {}", e.pos.1, e.msg),
        )
    })?;
    limit(program.expression(), 0, 0, &mut 0)?;
    Ok(program)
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
                    "at most {MAX_LOOPS} of all, exists, filter and map are allowed, {MAX_LOOP_NESTING} deep"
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
    pub fn assess(&self, live: &Live) -> Health {
        if live.is_deleting() {
            return Health::Progressing(Detail::new("being deleted"));
        }
        let mut context = Context::default();
        context.add_variable_from_value("self", to_cel(live.json()));
        let run = |program: &Program| match program.execute(&context) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("the result is not a boolean".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        if self.failed.as_ref().is_some_and(|failed| run(failed) == Ok(true)) {
            return Health::Failed(Detail::new("its health check says failed"));
        }
        let waiting = Detail::new("its health check does not say ready");
        match run(&self.ready) {
            Ok(true) => Health::Healthy,
            Ok(false) => Health::Progressing(waiting),
            Err(error) => Health::Progressing(waiting.quoting(&error)),
        }
    }
}

/// Whether one of our CRDs' rules says no to a value. One that cannot be evaluated does not.
pub fn refutes(rule: &str, value: &serde_json::Value) -> bool {
    let mut context = Context::default();
    context.add_variable_from_value("self", to_cel(value));
    compile(rule).is_ok_and(|program| matches!(program.execute(&context), Ok(cel::Value::Bool(false))))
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
        let check =
            CelCheck { group: String::new(), kind: String::new(), ready: compile(ready).unwrap(), failed };
        check.assess(&Live::of(json!({"status": status}))).status(false, false).err().map(|b| b.reason)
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
