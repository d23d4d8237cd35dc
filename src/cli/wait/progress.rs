//! A line for each change, and on a terminal a progress bar below them.

use std::{collections::BTreeMap, io::IsTerminal};

use tokio::time::Instant;

use super::states::{ManifestState, States};
use crate::{
    api::Key,
    cli::{Error, output::print},
};

const BAR_WIDTH: usize = 20;
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    namespace: String,
    lines: BTreeMap<Key, String>,
    has_bar: bool,
    started: Instant,
}

impl Progress {
    pub fn new(namespace: &str) -> Self {
        let has_bar =
            std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { namespace: namespace.to_owned(), lines: BTreeMap::new(), has_bar, started: Instant::now() }
    }

    pub fn show(&mut self, states: &States) -> Result<(), Error> {
        let mut text = String::new();
        for (key, ManifestState { node, .. }) in states {
            let line =
                format!("{}: {}: {}\n", name(key, &self.namespace), node.painted(&node.reason), node.message);
            if self.lines.insert(key.clone(), line.clone()).as_ref() != Some(&line) {
                text += &line;
            }
        }
        if self.has_bar {
            text = format!("{ERASE_LINE}{text}{}, {} s", bar(states), self.started.elapsed().as_secs());
        }
        print(&text)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_bar {
            print(ERASE_LINE).ok();
        }
    }
}

pub fn name(key: &Key, default_namespace: &str) -> String {
    if key.namespace == default_namespace { key.name.clone() } else { key.to_string() }
}

/// Each manifest has an equal share, which fills as its targets become ready.
fn bar(states: &States) -> String {
    let share = |state: &ManifestState| match state.targets {
        _ if state.node.ready => BAR_WIDTH,
        counts => (BAR_WIDTH * counts.ready as usize / (counts.total as usize).max(1)).min(BAR_WIDTH - 1),
    };
    let filled = states.values().map(share).sum::<usize>() / states.len().max(1);
    let ready = states.values().filter(|state| state.node.ready).count();
    format!("[{:.<BAR_WIDTH$}] {ready}/{} Ready", "#".repeat(filled), states.len())
}
