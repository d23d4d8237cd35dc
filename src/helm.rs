//! Renders charts with the real Helm, in a process that has no credentials.
//!
//! ```text
//! operator ──── socket ────▶ `whenready renderer` (server.rs)
//!   chart, values, discovery    ├─ a stub API server on loopback (stub.rs)
//!   ◀── lookups ──              └─ `whenready sandbox` (sandbox.rs) ─exec─▶ helm template (template.rs)
//! ```
//!
//! A chart is untrusted code, so this side does not trust the renderer either. It answers only a few reads.

mod capabilities;
mod content;
mod discovery;
mod generated;
pub mod hooks;
pub mod job;
mod package;
mod purpose;
mod reads;
mod record;
pub mod record_keeper;
pub mod release;
mod render;
pub mod renderer;
pub mod repository;
mod values;

pub use self::{
    capabilities::CapabilityWatch,
    content::{ReleaseContent, delete_hooks},
    discovery::Discovery,
    hooks::{
        annotations::{HOOK_ANNOTATION, Hook, HookRules},
        runner::{HookRunner, StepResult},
    },
    job::{Job, Outcome, RenderSource},
    purpose::Purpose,
    record_keeper::RecordKeeper,
    release::{CurrentRender, Leaving, Observation, Release},
    render::Render,
    renderer::{Destination, Helm, Rendered, Renderer},
    values::{ChartInputs, ChartTemplate},
};
