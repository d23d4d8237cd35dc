//! Moves objects from one field manager to another, and changes none of their values.

use futures::TryStreamExt;

use super::{
    inventory::{
        Inventory,
        entry::{self, Entry},
    },
    ownership,
    session::Session,
};
use crate::{
    object::{Manager, ObjectId},
    target::{Cause, Error, KindState},
};

/// For an object that changes between the read and the patch.
const MAX_TRIES: usize = 5;

/// Returns the entries that are now `to`'s.
pub async fn run(
    session: &Session,
    from: &Manager,
    to: &Manager,
    entries: &Inventory,
) -> Result<Inventory, Error> {
    let sent = entries.iter().filter(|(_, entry)| entry.sent).map(|(id, entry)| (id.clone(), entry.clone()));
    let jobs = sent.collect::<Vec<_>>().into_iter().map(|(id, entry)| async move {
        let is_ours = transfer(session, from, to, &id, &entry).await?;
        // The digest of the values has the predecessor's key.
        Ok::<_, Error>(is_ours.then(|| entry::format(&id, &Entry { values: None, ..entry })))
    });
    let lines: Vec<_> = session.limits().concurrently(jobs).try_collect().await?;
    Ok(Inventory::parse(&lines.into_iter().flatten().collect::<Vec<_>>()))
}

/// False if the object is there, and does not bear the entry out. One that cannot be changed now stays with `from`, which
/// keeps it from being pruned.
async fn transfer(
    session: &Session,
    from: &Manager,
    to: &Manager,
    id: &ObjectId,
    entry: &Entry,
) -> Result<bool, Error> {
    let KindState::Served(kind) = session.locate(&id.at_version(&entry.version)).await? else {
        return Ok(true);
    };
    let api = session.object(&kind, id);
    for _ in 0..MAX_TRIES {
        let Some(live) = api.get().await? else { return Ok(true) };
        let Some(owner) = live.owner(from) else { return Ok(live.owner(to).is_some()) };
        if live.is_suspended() {
            return Ok(true);
        }
        match api.patch_metadata(&ownership::transfer(&live, owner, to)).await {
            Err(error) if matches!(error.cause(), Cause::Outdated | Cause::ObjectMissing) => {}
            result => return result.map(|_| true),
        }
    }
    Err(Error::outdated())
}
