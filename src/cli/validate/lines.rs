//! From a location in a resource to a line of its file.

use granit_parser::{Event, Parser, ScalarStyle};

use crate::{
    api::Blocker,
    cli::files::Found,
    text::{Location, Problem},
};

/// Puts `FILE:LINE` before the message of a problem with this object.
pub fn locate(found: &Found, problem: Problem) -> Blocker {
    let location = problem.location.as_ref();
    let line = line_of(found, location);
    // The whole resource has an empty path, which would leave a stray colon in the message.
    let is_whole = location.and_then(Location::field_path) == Some("");
    let blocker = if is_whole { problem.cause } else { problem.into() };
    blocker.within(format_args!("{}:{line}", found.file.name))
}

/// The line of the field, or the line where the object starts if the location is not one of its fields.
fn line_of(found: &Found, location: Option<&Location>) -> usize {
    let start = found.place.line().unwrap_or(1);
    let path = location.and_then(Location::field_path).unwrap_or_default();
    let item = found.place.item.map(|index| index.to_string());
    let to_object = item.iter().flat_map(|index| ["items", index]);
    let to_field = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    let steps: Vec<_> = to_object.chain(to_field).collect();

    let document: String = found.file.text.split_inclusive('\n').skip(start - 1).collect();
    let Some((offset, is_block)) = find(&document, &steps) else { return start };
    // Within `yaml: |`, each line of the text is a line of the file.
    let in_block = location.and_then(Location::line).filter(|_| is_block);
    start + offset + in_block.unwrap_or(0)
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
