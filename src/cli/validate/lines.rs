//! From a place in a resource, as messages name it, to a line of its file.

use granit_parser::{Event, Parser, ScalarStyle};

use crate::{api::Blocker, cli::files::Found};

/// Puts `FILE:LINE` before a message that may start with a path, such as `spec.manifests[2]`.
pub fn locate(found: &Found, blocker: &Blocker) -> Blocker {
    let message = blocker.message.trim_start_matches(": ");
    let (place, _) = message.split_once(": ").unwrap_or_default();
    let mut line = number_after(&found.place, ", line ").unwrap_or(1);
    let path = place.split(',').next().unwrap_or_default();
    let in_list =
        found.place.rsplit_once(", ").map(|(_, last)| last).filter(|last| last.starts_with("items["));
    let steps: Vec<_> = in_list
        .into_iter()
        .chain([path])
        .flat_map(|path| path.split(['.', '[', ']']))
        .filter(|step| !step.is_empty())
        .collect();

    let document: String = found.file.text.split_inclusive('\n').skip(line - 1).collect();
    if let Some((offset, is_block)) = find(&document, &steps) {
        // Within `yaml: |`, each line of the text is a line of the file.
        line +=
            offset + number_after(place, ", line ").filter(|_| is_block && path == "spec.yaml").unwrap_or(0);
    }
    Blocker { message: format!("{}:{line}: {message}", found.file.name), ..*blocker }
}

fn number_after(text: &str, label: &str) -> Option<usize> {
    text.rsplit_once(label)?.1.split(',').next()?.parse().ok()
}

/// How many lines down the path leads, as far as it exists, and whether it ends at a literal block.
fn find(document: &str, steps: &[&str]) -> Option<(usize, bool)> {
    let mut events = Parser::new_from_str(document)
        .map_while(Result::ok)
        .filter(|(event, _)| !matches!(event, Event::Comment(..)));
    let (mut node, _) = events.find(|(event, _)| event.is_node())?;
    let mut best = None;
    for step in steps {
        let is_map = matches!(node, Event::MappingStart(..));
        if !is_map && !matches!(node, Event::SequenceStart(..)) {
            break;
        }
        let mut depth = 0;
        let mut position = 0;
        let hit = events.find(|(event, _)| {
            let is_child = depth == 0 && event.is_node();
            let is_match = match event {
                Event::Scalar(key, ..) if is_map => position % 2 == 0 && key == step,
                _ => !is_map && step.parse() == Ok(position),
            };
            position += usize::from(is_child);
            depth += match event {
                Event::MappingStart(..) | Event::SequenceStart(..) => 1,
                Event::MappingEnd | Event::SequenceEnd => -1,
                _ => 0,
            };
            (is_child && is_match) || depth < 0
        });
        let Some((event, span)) = hit.filter(|(event, _)| event.is_node()) else { break };
        node = if is_map { events.next()?.0 } else { event };
        best = Some((
            span.start.line().saturating_sub(1),
            matches!(node, Event::Scalar(_, ScalarStyle::Literal, ..)),
        ));
    }
    best
}
