//! What one manifest would do to one target. It only reads, and applies by dry run.

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::Value;

use super::{Proposal, text};
use crate::{
    api::{
        Blocker, ClusterTarget, Delivery, Key,
        manifest::{AdoptionPolicy, ConflictPolicy, DriftPolicy, ManagedManifestSpec},
    },
    cluster::{self, Cause, Cluster, KindState},
    object::{Desired, DigestKey, Live, Manager, ObjectId, Origin, live::Owner},
    plan::{
        claim::Claim,
        ignore,
        inventory::{Entry, Inventory},
        removal::{self, Removal},
    },
    render::{Objects, Template, substitute::Variables},
};

pub enum Change {
    Create(ObjectId, String),
    Update(ObjectId, String),
    Prune(ObjectId),
    Release(ObjectId, String),
    /// It cannot be said yet, because something is still to come.
    Pending(String),
    Error(String),
    Note(String),
}

impl From<Blocker> for Change {
    fn from(blocker: Blocker) -> Self {
        if blocker.reason.is_fault() { Self::Error(blocker.message) } else { Self::Pending(blocker.message) }
    }
}

pub struct Preview<'a> {
    cluster: &'a Cluster,
    proposal: &'a Proposal,
    target: &'a ClusterTarget,
    others: &'a [Proposal],
    manager: Manager,
    inventory: Inventory,
}

impl<'a> Preview<'a> {
    pub fn new(
        cluster: &'a Cluster,
        proposal: &'a Proposal,
        target: &'a ClusterTarget,
        delivery: Option<&Delivery>,
        others: &'a [Proposal],
    ) -> Self {
        let key = Key::of(&proposal.manifest);
        let is_same_cluster = |own: &&Delivery| {
            own.status
                .as_ref()
                .and_then(|status| status.cluster_id.as_ref())
                .zip(cluster.id.as_ref())
                .is_none_or(|(old, new)| old == new)
        };
        let inventory = Inventory::parse(delivery.filter(is_same_cluster).map_or(&[], Delivery::inventory));
        Self {
            manager: Manager::new(&key.namespace, &key.name, &target.name_any()),
            cluster,
            proposal,
            target,
            others,
            inventory,
        }
    }

    fn spec(&self) -> &ManagedManifestSpec {
        &self.proposal.manifest.spec
    }

    /// `wanted` is `None` for a target that the manifest leaves.
    pub async fn changes(&self, wanted: Option<&Template>) -> Vec<Change> {
        let objects = match wanted {
            Some(template) => self.fill(template).await,
            None => Ok(Objects::default()),
        };
        let objects = match objects {
            Ok(objects) => objects,
            Err(blocker) => return vec![blocker.into()],
        };
        let kept_by = match wanted {
            Some(_) => crate::plan::removal::RemovalPolicy::for_prune(self.spec()).keep_all,
            None => crate::plan::removal::RemovalPolicy::for_leaving(self.spec()).keep_all,
        };
        let applies = stream::iter(objects.iter()).map(async |object| {
            let result = self.apply(object, &objects).await;
            result.unwrap_or_else(|error| Some(refusal(&error, &object.id, object.sensitive)))
        });
        let dropped =
            self.inventory.entries.iter().filter(|(id, entry)| entry.sent && objects.get(id).is_none());
        let removals = stream::iter(dropped).map(async |(id, entry)| {
            self.remove(id, entry, kept_by)
                .await
                .unwrap_or_else(|error| Some(refusal(&error, id, entry.sensitive)))
        });
        applies.buffered(16).chain(removals.buffered(16)).filter_map(async |change| change).collect().await
    }

    async fn fill(&self, template: &Template) -> Result<Objects, Blocker> {
        let mut remote = Vec::new();
        for reference in self.spec().target_config_maps().filter(|_| template.fixed().is_none()) {
            remote.push(self.cluster.variables(reference).await?);
        }
        Ok(template.fill(
            &Variables::of(
                self.spec(),
                &self.proposal.sources,
                &self.target.name_any(),
                &template.target_values(self.target),
                &remote,
            ),
            self.spec(),
            &DigestKey::new(b""),
        )?)
    }

    async fn apply(&self, object: &Desired, all: &Objects) -> Result<Option<Change>, cluster::Error> {
        let Some(resource) = self.cluster.resolve(&object.gvk()).await? else {
            let ObjectId { kind, name, .. } = &object.id;
            return Ok(Some(Change::Pending(format!(
                "{kind} {name}: the cluster does not serve {kind} in {} yet",
                object.gvk().api_version()
            ))));
        };
        let (id, unrecorded) = (object.id.scoped(resource.namespaced), Entry::default());
        let (handle, entry) =
            (self.cluster.object(&resource, &id), self.inventory.entries.get(&id).unwrap_or(&unrecorded));
        if self.spec().drift_policy.unwrap_or_default() != DriftPolicy::Repair
            && entry.digest == Some(object.digest)
        {
            return Ok(None);
        }
        let (live, takes_over) =
            (handle.get().await?, self.spec().adoption_policy == Some(AdoptionPolicy::TakeOver));
        if live.is_none() && entry.outcome.is_some() && entry.digest == Some(object.digest) {
            return Ok(None);
        }
        let origin = live
            .as_ref()
            .filter(|_| !takes_over)
            .map_or(Origin::Created, |live| crate::plan::apply::origin(entry, live));
        let mut body = object.body(origin);
        live.iter().for_each(|live| ignore::leave_to_others(&mut body, &object.ignored, live, &self.manager));

        let force = self.spec().conflict_policy != Some(ConflictPolicy::Fail);
        let brings_namespace = all.get(&ObjectId::new("", "Namespace", "", &id.namespace)).is_some();
        let after = match handle.dry_run(&body, &self.manager, force).await {
            Ok(after) => after.json().clone(),
            Err(error) if error.cause() == Cause::NamespaceMissing && brings_namespace => body,
            Err(error) if object.recreate && error.is_only_about_immutability() => {
                return Ok(Some(Change::Update(id, "  it would be deleted and created again\n".to_owned())));
            }
            Err(error) => return Ok(Some(refusal(&error, &id, object.sensitive))),
        };
        // Another manifest may have put a Secret's value there.
        let is_shared = live.as_ref().is_some_and(|live| self.is_shared(live));
        let diff = text::diff(
            live.as_ref().map_or(&Value::Null, Live::json),
            &after,
            object.sensitive || entry.sensitive || is_shared,
        );
        Ok(diff.map(|diff| if live.is_some() { Change::Update(id, diff) } else { Change::Create(id, diff) }))
    }

    fn is_shared(&self, live: &Live) -> bool {
        live.owners().filter_map(Owner::whenready).any(|own| own != self.manager)
    }

    async fn remove(
        &self,
        id: &ObjectId,
        entry: &Entry,
        kept_by: Option<removal::KeepReason>,
    ) -> Result<Option<Change>, cluster::Error> {
        let KindState::Served(resource) = self.cluster.locate(&id.at_version(&entry.version)).await? else {
            return Ok(None);
        };
        let Some(live) = self.cluster.object(&resource, id).get().await? else { return Ok(None) };
        let is_heir = |other: &&Proposal| {
            other.manifest.spec.selects(&self.target.name_any(), Some(self.target.labels()))
                && other.template.as_ref().is_ok_and(|own| own.names(id))
        };
        let claim =
            match self.others.iter().filter(|other| !std::ptr::eq(*other, self.proposal)).find(is_heir) {
                _ if self.is_shared(&live) => Claim::Held,
                Some(heir) => Claim::Wanted(Key::of(&heir.manifest)),
                None => Claim::None,
            };
        let entry = &Entry {
            orphan: entry.orphan || self.proposal.template.as_ref().is_ok_and(|own| own.orphans(id)),
            ..entry.clone()
        };
        let release = |why: String| Some(Change::Release(id.clone(), why));
        Ok(
            match removal::decide(
                id,
                entry,
                &live,
                &self.manager,
                claim,
                removal::RemovalPolicy {
                    keep_all: kept_by,
                    ..removal::RemovalPolicy::for_prune(self.spec())
                },
            ) {
                Removal::Forget => None,
                Removal::Delete => Some(Change::Prune(id.clone())),
                Removal::AwaitSuccessor(heir) => release(format!("the manifest {} takes it over", heir.name)),
                Removal::Withdraw => release(removal::KeepReason::HeldByAnother.to_string()),
                Removal::Keep { reason, .. } => release(reason.to_string()),
            },
        )
    }
}

fn refusal(error: &cluster::Error, id: &ObjectId, sensitive: bool) -> Change {
    let message = format!("{id}: {}", error.describe(sensitive));
    match error.cause() {
        Cause::NamespaceMissing | Cause::KindMissing | Cause::WebhookDown => Change::Pending(message),
        _ => Change::Error(message),
    }
}
