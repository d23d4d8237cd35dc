//! A watch that reports only changes.
//!
//! kube-runtime's `watcher` first lists every object. This one lists a single object, to learn the resource version
//! to start from, so its cost does not depend on how many objects there are.

use std::fmt::Debug;

use futures::{StreamExt, stream, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    runtime::watcher::{Error, Event},
};
use serde::de::DeserializeOwned;

use super::watches::{Events, RENEWAL_SECONDS};

struct State<K> {
    api: Api<K>,
    /// `None` if changes may have been missed.
    resource_version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<K>>>>,
}

/// `InitDone` means that anything may have changed, and that all later changes will be reported.
pub fn changes<K>(api: Api<K>) -> Events<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let state = State { api, resource_version: None, events: None };
    stream::unfold(state, async |mut state| Some((state.next().await, state))).boxed()
}

impl<K> State<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    async fn next(&mut self) -> Result<Event<K>, Error> {
        loop {
            let Some(version) = &self.resource_version else {
                let list =
                    self.api.list(&ListParams::default().limit(1)).await.map_err(Error::InitialListFailed)?;
                self.resource_version = Some(list.metadata.resource_version.ok_or(Error::NoResourceVersion)?);
                return Ok(Event::InitDone);
            };
            let Some(events) = &mut self.events else {
                let params = WatchParams::default().timeout(RENEWAL_SECONDS);
                self.events =
                    Some(self.api.watch(&params, version).await.map_err(Error::WatchStartFailed)?.boxed());
                continue;
            };
            match events.next().await.transpose().map_err(Error::WatchFailed)? {
                None => self.events = None,
                Some(WatchEvent::Bookmark(bookmark)) => {
                    self.resource_version = Some(bookmark.metadata.resource_version);
                }
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    self.resource_version = object.resource_version();
                    return Ok(Event::Apply(object));
                }
                Some(WatchEvent::Deleted(object)) => {
                    self.resource_version = object.resource_version();
                    return Ok(Event::Delete(object));
                }
                Some(WatchEvent::Error(status)) => {
                    (self.resource_version, self.events) = (None, None);
                    return Err(Error::WatchError(status));
                }
            }
        }
    }
}
