//! A line for each change, and on a terminal a progress bar below them.

use std::collections::BTreeMap;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::states::{ManifestState, States};
use crate::{
    api::Key,
    cli::{error::Error, output::print},
};

pub struct Progress {
    namespace: String,
    lines: BTreeMap<Key, String>,
    bar: ProgressBar,
}

impl Progress {
    pub fn new(namespace: &str) -> Self {
        let style = ProgressStyle::with_template("[{bar:20}] {msg} Ready, {elapsed}")
            .map(|style| style.progress_chars("#."));
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
            .with_finish(ProgressFinish::AndClear);
        style.into_iter().for_each(|style| bar.set_style(style));
        Self { namespace: namespace.to_owned(), lines: BTreeMap::new(), bar }
    }

    /// A manifest without a message gets no line.
    pub fn show(&mut self, states: &States) -> Result<(), Error> {
        let mut text = String::new();
        for (key, ManifestState { node, .. }) in
            states.iter().filter(|(_, state)| !state.node.message.is_empty())
        {
            let line =
                format!("{}: {}: {}\n", name(key, &self.namespace), node.painted(&node.reason), node.message);
            if self.lines.insert(key.clone(), line.clone()).as_ref() != Some(&line) {
                text += &line;
            }
        }
        // Each manifest has an equal share, which fills as its targets become ready.
        let share = |state: &ManifestState| match state.targets {
            _ if state.node.ready => 100,
            counts => (100 * u64::from(counts.ready) / u64::from(counts.total.max(1))).min(99),
        };
        let ready = states.values().filter(|state| state.node.ready).count();
        self.bar.update(|bar| {
            bar.set_len(100 * states.len() as u64);
            bar.set_pos(states.values().map(share).sum());
        });
        self.bar.set_message(format!("{ready}/{}", states.len()));
        self.print(&text)
    }

    pub fn print(&self, text: &str) -> Result<(), Error> {
        self.bar.suspend(|| print(text))
    }
}

pub fn name(key: &Key, default_namespace: &str) -> String {
    if key.namespace == default_namespace { key.name.clone() } else { key.to_string() }
}
