//! Lists and watch streams, read within the budget for bytes in flight.
//!
//! kube-runtime's `watcher` is not used for targets. It reads a page or an event of any size, and keeps a
//! buffer as large as the largest event for each watch.

use std::{ops::ControlFlow, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{
    budget::MAX_RESPONSE_BYTES,
    error::Error,
    objects::escape,
    slots::Flow,
    transport::{Call, REQUEST_DEADLINE, STALL_DEADLINE, Transport, parse},
};
use crate::object::Live;

const PAGE_SIZE: usize = 100;
/// With full pages, that is more objects than a target's caches may hold.
const MAX_PAGES: usize = 2000;
/// The server is asked to end a watch after this long.
const WATCH_DURATION: Duration = Duration::from_secs(290);

/// The objects of one kind.
pub struct Collection {
    pub path: String,
    /// Selectors, each escaped and followed by `&`.
    pub query: String,
    pub metadata_only: bool,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    #[serde(default)]
    resource_version: String,
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub(super) enum WatchEvent {
    Changed(Live),
    Deleted(Live),
}

impl Transport {
    /// Visits the objects one at a time. Returns the resource version of the list.
    pub async fn list(
        &self,
        collection: &Collection,
        mut visit: impl FnMut(Live) -> Result<ControlFlow<()>, Error>,
    ) -> Result<String, Error> {
        let Collection { path, query, metadata_only } = collection;
        let accept = if *metadata_only {
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
        } else {
            Call::JSON
        };
        let flow = Flow::default();
        let mut page_size = PAGE_SIZE;
        let mut next = String::new();
        for _ in 0..MAX_PAGES {
            let call = Call {
                accept,
                ..Call::get(format!("{path}?{query}limit={page_size}&continue={}", escape(&next)))
            };
            let response = match self.fetch(&call, &flow).await {
                Err(Error::TooLarge(_)) if page_size > 1 => {
                    page_size /= 10;
                    continue;
                }
                result => result?,
            };
            let json = response.json()?;
            if json.len() < MAX_RESPONSE_BYTES / 100 {
                page_size = PAGE_SIZE.min(page_size * 10);
            }
            let page: Page<'_> = parse(json)?;
            let mut is_done = page.metadata.next.is_empty();
            for item in page.items.into_iter().flatten() {
                is_done |= visit(parse(item.get().as_bytes())?)?.is_break();
            }
            if is_done {
                return Ok(page.metadata.resource_version);
            }
            next = page.metadata.next;
        }
        Err(Error::TooLarge("the list has more than 2,000 pages"))
    }

    /// Follows the changes after `version`, and moves it on. Returns when the server ends the watch.
    pub(super) async fn watch(
        &self,
        collection: &Collection,
        version: &mut String,
        mut visit: impl FnMut(WatchEvent) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Collection { path, query, metadata_only } = collection;
        let accept = if *metadata_only {
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
        } else {
            Call::JSON
        };
        let options = format!("allowWatchBookmarks=true&timeoutSeconds={}", WATCH_DURATION.as_secs());
        let call = Call {
            accept,
            ..Call::get(format!("{path}?{query}watch=true&{options}&resourceVersion={}", escape(version)))
        };
        let watch_deadline = Instant::now() + WATCH_DURATION + REQUEST_DEADLINE;
        let (mut body, _connection) = Box::pin(self.open_stream(&call)).await?;
        let mut line = self.budget.buffer();
        // An event that has begun holds a part of the budget, so it has a deadline of its own.
        let mut deadline = watch_deadline;
        loop {
            let next_chunk_by =
                if line.is_empty() { deadline } else { deadline.min(Instant::now() + STALL_DEADLINE) };
            let Some(chunk) = timeout_at(next_chunk_by, body.chunk()).await.map_err(|_| Error::Timeout)??
            else {
                return Ok(());
            };
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                if line.is_empty() {
                    deadline = Instant::now() + REQUEST_DEADLINE;
                }
                line.push(piece).await?;
                if piece.ends_with(b"\n") {
                    read_event(line.json()?, version)?.map_or(Ok(()), &mut visit)?;
                    line = self.budget.buffer();
                    deadline = watch_deadline;
                }
            }
        }
    }
}

/// `None` for a bookmark or an empty line.
fn read_event(line: &[u8], version: &mut String) -> Result<Option<WatchEvent>, Error> {
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let event: Event<'_> = parse(line)?;
    if event.kind == "ERROR" {
        return Err(Error::from_watch_event(event.object.get()));
    }
    let object: Live = parse(event.object.get().as_bytes())?;
    object.resource_version().clone_into(version);
    Ok(match event.kind {
        "ADDED" | "MODIFIED" => Some(WatchEvent::Changed(object)),
        "DELETED" => Some(WatchEvent::Deleted(object)),
        _ => None,
    })
}
