//! `apply --dry-run` is `diff` with the records on the cluster in place of Deliveries.

use std::process::ExitCode;

use crate::{
    api::RemovalLimit,
    cli::{
        diff::{
            print::{Outcome, Printer, Subject},
            safeguards::held_objects,
            simulate::{self, DryRun, Memory, Renders},
        },
        error::Error,
    },
    delivery::apply_record::{ApplyRecord, RecordStore},
    engine::{RemovalLimits, Session},
    standalone::{Connection, Member, Plan, unwritable},
};

pub async fn run(plan: &Plan, mut connection: Connection) -> Result<ExitCode, Error> {
    let session = Session::dry_run(connection.try_once().await?, None);
    let store = RecordStore::new(session.clone(), &plan.record_namespace);
    let stored = store.list().await.map_err(unwritable)?;
    let mut records: Vec<_> = stored.iter().filter_map(|stored| stored.record.clone()).collect();
    for manifest in &plan.manifests {
        let id = ApplyRecord::secret_id(&plan.record_namespace, &manifest.name());
        match stored.iter().find(|stored| stored.id == id) {
            Some(stored) => plan.check(manifest, stored)?,
            None => records.push(manifest.new_record(&plan.flags)),
        }
    }
    let mut dry_runs = Vec::new();
    for Member { resolved, target, fleet, delivery, state, .. } in plan.members(session.cluster(), &records) {
        let record = Memory { renderer: &plan.renderer, renders: Renders::OfApply(&store), fleet, delivery };
        dry_runs.push(DryRun::new(resolved, target, session.clone(), record, state).await);
    }
    dry_runs.sort_by_key(|dry_run| dry_run.before.manifest_key());
    simulate::run(&mut dry_runs).await?;

    let mut printer = Printer::default();
    for dry_run in &mut dry_runs {
        let subject = Subject::new("manifest", &dry_run.before.spec.manifest_name);
        let limits =
            RemovalLimits::new(dry_run.resolved.manifest.spec.removal_limit, RemovalLimit::default());
        let held = held_objects(dry_run, limits);
        printer.dry_run(&subject, dry_run);
        held.iter().for_each(|why| {
            printer.note(&subject, &format!("the removal needs --approve-removal: it {why}"));
        });
    }
    Ok(if printer.finish()? == Outcome::Fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
