//! A limit on the time and memory that one evaluation of a CEL expression may take.
//!
//! The interpreter has no such limit. So the expression is rewritten to pass its intermediate values
//! through functions that add up their cost, and that fail once the limit is passed. A unit of cost is
//! about one byte that is read or allocated.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, operators},
        types::{CelBool, CelBytes, CelDouble, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};
use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};

/// What one step of the interpreter costs, and one item of a list or a map.
const STEP: usize = 64;
/// A regular expression is charged for the first of these sizes that it compiles within.
const REGEX_SIZES: [usize; 5] = [2 << 10, 16 << 10, 128 << 10, 1 << 20, 10 << 20];

// Users cannot write these names.
const PRODUCE: &str = "@produce";
const READ: &str = "@read";
const SEARCH: &str = "@search";
const INDEX: &str = "@index";
const MATCHES: &str = "@matches";

/// Rewrites an expression so that it charges the [`Meter`] of the context that it runs in.
pub fn instrument(expression: &mut IdedExpr) {
    visit(expression, &mut vec!["self".to_owned()]);
}

/// `variables` are the names that are in scope.
fn visit(node: &mut IdedExpr, variables: &mut Vec<String>) {
    if is_type_or_package(node, variables) {
        return;
    }
    match &mut node.expr {
        Expr::Call(call) => visit_call(call, variables),
        Expr::Select(select) => visit(&mut select.operand, variables),
        Expr::List(list) => list.elements.iter_mut().for_each(|element| read(element, variables)),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    read(&mut entry.key, variables);
                    read(&mut entry.value, variables);
                }
            }
        }
        Expr::Comprehension(each) => {
            read(&mut each.iter_range, variables);
            variables.push(each.iter_var.clone());
            visit_loop_step(&mut each.loop_step, &each.accu_var, variables);
            variables.pop();
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
    wrap(node, PRODUCE);
}

fn visit_call(call: &mut CallExpr, variables: &mut Vec<String>) {
    let name = call.func_name.as_str();
    for (index, operand) in call.target.as_deref_mut().into_iter().chain(&mut call.args).enumerate() {
        match (name, index) {
            // These look at a value without going through it.
            (operators::CONDITIONAL | operators::LOGICAL_AND | operators::LOGICAL_OR, _)
            | (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, 0) => {
                visit(operand, variables);
            }
            (operators::IN, 1) | ("size", _) => {
                visit(operand, variables);
                wrap(operand, SEARCH);
            }
            (operators::INDEX | operators::OPT_INDEX, 1) => {
                read(operand, variables);
                wrap(operand, INDEX);
            }
            _ => read(operand, variables),
        }
    }
    if name == "matches" {
        MATCHES.clone_into(&mut call.func_name);
    }
}

/// The calls around the accumulator stay as they are, because the interpreter recognises loops by them.
fn visit_loop_step(node: &mut IdedExpr, accumulator: &str, variables: &mut Vec<String>) {
    if !uses(node, accumulator) {
        return match &mut node.expr {
            Expr::List(list) => list.elements.iter_mut().for_each(|element| read(element, variables)),
            _ => visit(node, variables),
        };
    }
    if let Expr::Call(call) = &mut node.expr {
        call.args.iter_mut().for_each(|argument| visit_loop_step(argument, accumulator, variables));
    }
}

fn uses(node: &IdedExpr, accumulator: &str) -> bool {
    match &node.expr {
        Expr::Ident(name) => name == accumulator,
        Expr::Call(call) => call.args.iter().any(|argument| uses(argument, accumulator)),
        _ => false,
    }
}

/// A name such as `optional` or `google.protobuf.Timestamp` is not a value that could be wrapped.
fn is_type_or_package(node: &IdedExpr, variables: &[String]) -> bool {
    match &node.expr {
        Expr::Ident(name) => !variables.iter().any(|variable| variable == name.trim_start_matches('.')),
        Expr::Select(select) => !select.test && is_type_or_package(&select.operand, variables),
        _ => false,
    }
}

/// For a value that is copied, compared or otherwise used whole.
fn read(node: &mut IdedExpr, variables: &mut Vec<String>) {
    visit(node, variables);
    if let Expr::Call(call) = &mut node.expr {
        READ.clone_into(&mut call.func_name);
    }
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let inner = std::mem::take(node);
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args: vec![inner] });
}

/// Adds up the cost of the evaluations in one context.
pub struct Meter {
    limit: usize,
    spent: AtomicUsize,
    /// Each with the size that it is charged for.
    regexes: Mutex<HashMap<String, (Regex, usize)>>,
}

type Function = Box<
    dyn for<'context, 'call> Fn(
            &mut FunctionContext<'context, 'call>,
        ) -> Result<CowVal<'context, 'call>, ExecutionError>
        + Send
        + Sync,
>;

impl Meter {
    /// Gives `context` the functions that [`instrument`] calls.
    pub fn install(context: &mut Context<'_, '_>, limit: usize) -> Arc<Self> {
        let meter = Arc::new(Self { limit, spent: AtomicUsize::new(0), regexes: Mutex::default() });
        let for_matches = meter.clone();
        let functions: [(&str, Function); 5] = [
            (INDEX, Box::new(whole_index)),
            // A borrowed value is a part of the object or of a variable, so it took no work to produce.
            (
                PRODUCE,
                meter.charging(
                    |value| if matches!(value, CowVal::Owned(_)) { size(value.as_ref()) } else { STEP },
                ),
            ),
            (READ, meter.charging(|value| size(value.as_ref()))),
            (
                SEARCH,
                meter.charging(|value| {
                    if value.downcast_ref::<CelMap>().is_some() { 0 } else { size(value.as_ref()) }
                }),
            ),
            (
                MATCHES,
                Box::new(move |call| {
                    for_matches.matches(call).map(|found| CowVal::owned(CelBool::from(found)))
                }),
            ),
        ];
        for (name, function) in functions {
            // This fails only for a name that the standard library has too.
            context.add_function(name, function).ok();
        }
        meter
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent.load(Ordering::Relaxed) > self.limit
    }

    /// A function that charges for its argument and returns it.
    fn charging(self: &Arc<Self>, cost: fn(&CowVal<'_, '_>) -> usize) -> Function {
        let meter = self.clone();
        Box::new(move |call| {
            let value = call.args.pop().ok_or_else(ExecutionError::missing_argument_or_target)?;
            meter.charge(|| cost(&value)).map(|()| value)
        })
    }

    /// CEL may go on after an error. Measuring takes time too, so it stops once the limit is passed.
    fn charge(&self, cost: impl FnOnce() -> usize) -> Result<(), ExecutionError> {
        if !self.is_exhausted() {
            self.spent.fetch_add(cost().min(self.limit + 1), Ordering::Relaxed);
        }
        if self.is_exhausted() {
            Err(ExecutionError::function_error("cost", "over the limit"))
        } else {
            Ok(())
        }
    }

    /// At worst, a search takes time in proportion to the size of the pattern times that of the text.
    fn matches(&self, call: &FunctionContext<'_, '_>) -> Result<bool, ExecutionError> {
        let operands = call.this.iter().chain(&call.args).map(|value| value.downcast_ref::<CelString>());
        let [Some(text), Some(pattern)] = operands.collect::<Vec<_>>()[..] else {
            return Err(ExecutionError::function_error("matches", "expected two strings"));
        };
        let mut regexes = self.regexes.lock();
        let (regex, size) = match regexes.entry(pattern.inner().to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.compile(pattern.inner())?),
        };
        self.charge(|| text.inner().len().saturating_mul(*size / STEP))?;
        Ok(regex.is_match(text.inner()))
    }

    fn compile(&self, pattern: &str) -> Result<(Regex, usize), ExecutionError> {
        for size in REGEX_SIZES {
            // One escape such as `\w` expands to thousands of bytes before the size limit is looked at.
            self.charge(|| size + pattern.len().saturating_mul(2 << 10))?;
            match RegexBuilder::new(pattern).size_limit(size).dfa_size_limit(size).build() {
                Ok(regex) => return Ok((regex, size)),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => return Err(ExecutionError::function_error("matches", error)),
            }
        }
        Err(ExecutionError::function_error("matches", "the pattern is too large"))
    }
}

/// The interpreter's own error for an index such as 0.5 would copy the whole list, free of charge.
fn whole_index<'context, 'call>(
    call: &mut FunctionContext<'context, 'call>,
) -> Result<CowVal<'context, 'call>, ExecutionError> {
    let index = call.args.pop().ok_or_else(ExecutionError::missing_argument_or_target)?;
    let is_whole = |number: &CelDouble| number.inner().fract() == 0.0 && number.inner().abs() < 9e18;
    if index.downcast_ref::<CelDouble>().is_none_or(is_whole) {
        Ok(index)
    } else {
        Err(ExecutionError::function_error("index", "expected a whole number"))
    }
}

fn size(value: &dyn Val) -> usize {
    let content = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| size(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, item)| size(key.inner()) + size(item.as_ref())).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, size)
    };
    STEP + content
}
