//! `whenready render`

mod content;
mod targets;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use kube::ResourceExt;

use self::{content::Renders, targets::Targets};
use super::{
    arguments::resource_name, error::Error, files, management::Connector, output::print, renderer::HelmArgs,
    target_values::TargetValues,
};
use crate::{
    api::{Key, ManagedManifest},
    task::Limits,
};

/// Print the objects that targets would get, without connecting to any of them
///
/// The targets are the ClusterTargets in the files, or else those in the management cluster. With --label or --var, or
/// without a management cluster, it prints what `apply` would deliver. Values from Secrets are masked.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::FileArgs,
    /// Only this target. Default: all that a manifest selects
    #[arg(long, value_name = "NAME", value_parser = resource_name)]
    target: Option<String>,
    #[command(flatten)]
    values: TargetValues,
    /// Write a folder for each target into this one, which must be empty, with a file for each manifest
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    helm: HelmArgs,
}

pub async fn run(args: &Args, cluster: &Connector) -> Result<(), Error> {
    if let Some(folder) =
        args.output_dir.as_ref().filter(|folder| folder.read_dir().is_ok_and(|mut it| it.next().is_some()))
    {
        return Err(Error::Input(format!(
            "{} is not empty, and its files would pass for output",
            folder.display()
        )));
    }
    let mut found = args.files.objects().await?;
    files::require_valid(&found)?;
    if !found.iter().any(|found| found.resource::<ManagedManifest>().is_some()) {
        return Err(Error::Input(
            "the input holds no ManagedManifest; `whenready wrap` makes one".to_owned(),
        ));
    }
    let targets = Targets::find(args, cluster, &mut found).await?;
    let limits = Limits::without_grace();
    let renders = Renders {
        files: &found,
        cluster: targets.cluster.as_ref(),
        fetcher: args.files.kustomize.fetcher(limits),
        renderer: args.helm.renderer(limits),
    };
    let mut texts = BTreeMap::new();
    for manifest in found.iter().filter_map(files::Found::resource::<ManagedManifest>) {
        let (manifest, selected) = targets.of(manifest?);
        if selected.is_empty() && args.target.is_none() {
            eprintln!("warning: manifest {} selects none of the targets", manifest.name_any());
        }
        for (target, text) in selected.iter().zip(renders.of(&manifest, &selected).await?) {
            texts.insert((Key::of(target), manifest.name_any()), text);
        }
    }
    if texts.is_empty() {
        return Err(Error::Input("no manifest in the files selects a target that was found".to_owned()));
    }
    match &args.output_dir {
        Some(folder) => write(folder, &texts),
        None => texts.iter().try_for_each(|((target, manifest), text)| {
            print(&format!("# manifest {manifest}, target {}\n{text}", target.name))
        }),
    }
}

fn write(folder: &Path, texts: &BTreeMap<(Key, String), String>) -> Result<(), Error> {
    let mut namespaces = texts.keys().map(|(target, _)| &target.namespace);
    let has_one_namespace = namespaces.next().is_some_and(|first| namespaces.all(|other| other == first));
    texts.iter().try_for_each(|((target, manifest), text)| {
        let folder = folder.join(if has_one_namespace {
            target.name.clone()
        } else {
            format!("{}_{}", target.namespace, target.name)
        });
        let written = std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(folder.join(format!("{manifest}.yaml")), text));
        written.map_err(|error| Error::Io(format!("write to {}", folder.display()), error))
    })
}
