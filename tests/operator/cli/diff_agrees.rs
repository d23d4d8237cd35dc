//! `whenready diff` foretells what the operator then does: in cases that are easy to get wrong, and at random.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

/// Creates an object as `kubectl create` would.
fn create_with_kubectl(case: &Case, object: &Value) {
    let path = case.away.path(text(&object["kind"])) + "?fieldManager=kubectl-create";
    case.away.request("POST", &path, object).unwrap();
}

#[test]
fn an_object_is_pruned_when_the_manifest_that_shared_it_is_gone() {
    let case = Case::new();
    for name in ["a", "b"] {
        case.deliver(name, &[config_map("shared", "1")], "");
    }
    let without = [case.manifest("b", &[], "")];
    diff(
        &case,
        &without,
        1,
        &["keep ConfigMap NS/shared but stop managing it, because another manifest also manages it"],
    );
    case.home.patch("ManagedManifest/a", "spec: {suspend: true}");
    case.expect("a", "Suspended", "");
    case.remove("a");

    diff(&case, &without, 1, &["prune ConfigMap NS/shared"]);
    case.deliver("b", &[], "");
    assert!(case.away.try_get("ConfigMap/shared").is_none());
}

#[test]
fn a_deployment_changes_its_strategy_to_recreate() {
    let case = Case::new();
    case.declare("m", &[deployment("web")], "");
    case.home.until("ManagedManifest/m", |manifest| holds(manifest, "Applied"));
    let edit = [case.manifest("m", &[deployment("web").with("spec: {strategy: {type: Recreate}}")], "")];
    diff(
        &case,
        &edit,
        1,
        &["change Deployment NS/web", "\n-    rollingUpdate:\n", "\n+    type: Recreate\n", "0 errors"],
    );
    assert_eq!(case.away.get("Deployment/web")["spec"]["strategy"]["type"], "RollingUpdate");
    case.home.apply(&edit[0]);
    case.away.until("Deployment/web", |live| live["spec"]["strategy"] == json!({"type": "Recreate"}));
}

#[test]
fn a_created_object_is_recreated_and_an_adopted_one_is_not() {
    let case = Case::new();
    let immutable =
        |name, value| annotated(config_map(name, value), "recreate", "true").with("immutable: true");
    case.away.apply(immutable("adopted", "1"));
    case.deliver("m", &[immutable("adopted", "1"), immutable("created", "1")], "");
    let uids = ["ConfigMap/adopted", "ConfigMap/created"].map(|object| case.away.uid(object));

    let edit = [case.manifest("m", &[immutable("adopted", "2"), immutable("created", "2")], "")];
    let refusal = "ConfigMap NS/adopted: an immutable field has changed, but the object is not recreated because it existed before";
    diff(
        &case,
        &edit,
        2,
        &[
            &format!("error: {refusal}"),
            "change ConfigMap NS/created\n  it would be deleted and created again",
        ],
    );
    assert_eq!(case.away.uid("ConfigMap/created"), uids[1]);
    case.home.apply(&edit[0]);
    case.expect("m", "ApplyFailed", &refusal.replace("NS", &case.name));
    case.away.until("ConfigMap/created", |live| live["data"]["key"] == "2");
    assert_eq!(case.away.uid("ConfigMap/adopted"), uids[0]);
}

#[test]
fn a_job_that_its_ttl_removed_runs_again_only_on_request_even_if_it_holds_a_secret() {
    let case = Case::new();
    case.home.apply(secret("values", &[("image", "hunter2")]));
    let once = job("once", "<< var.image >>").with("spec: {ttlSecondsAfterFinished: 0}");
    let manifest = case.manifest("m", &[once], "variablesFrom: [{secretRef: {name: values}}]");
    case.home.apply(&manifest);
    case.away.until_exists("Job/once");
    end_job(&case.away, "once", true);
    case.expect("m", "Ready", "");
    case.away
        .request("DELETE", &case.away.path("Job/once"), &json!({"propagationPolicy": "Background"}))
        .ok();
    case.away.until_gone("Job/once");
    assert_eq!(diff(&case, std::slice::from_ref(&manifest), 0, &[]), "");

    let again = [annotated(manifest, "reconcile", "1")];
    diff(&case, &again, 1, &["create Job NS/once"]);
    case.home.apply(&again[0]);
    case.away.until_exists("Job/once");
}

#[test]
fn an_object_waits_for_its_namespace_or_kind_unless_one_of_the_files_brings_it() {
    let case = Case::new();
    let namespace = format!("{}-new", case.name);
    let inside = config_map("a", "1").with(json!({"metadata": {"namespace": namespace}}));
    let app = case.manifest("app", &[inside, case.custom_object("Widget", "w")], "");
    let missing = format!("ConfigMap {namespace}/a: namespace {namespace} not found");
    diff(
        &case,
        std::slice::from_ref(&app),
        1,
        &[&format!("pending: {missing}"), "pending: Widget w", "0 to create"],
    );
    case.home.apply(&app);
    case.expect("app", "WaitingForNamespace", &missing);

    let base = case.manifest(
        "base",
        &[object("v1", "Namespace", &namespace), definition(&case.group(), "Widget", false)],
        "",
    );
    let created = [
        "create ConfigMap NS-new/a",
        "create Widget NS/w",
        "4 to create, 0 to change, 0 to prune, 0 pending, 0 errors",
    ];
    diff(&case, &[app, base.clone()], 1, &created);
    case.home.apply(base);
    case.expect("app", "Ready", "");
}

#[test]
fn two_manifests_conflict_unless_both_change_together() {
    let case = Case::new();
    for name in ["a", "b"] {
        case.deliver(name, &[config_map("shared", "1")], "");
    }
    let edits = ["a", "b"].map(|name| case.manifest(name, &[config_map("shared", "2")], ""));
    let conflict = format!("ManagedManifest {}/b sets a different value for .data.key", case.name);
    diff(&case, &edits[..1], 2, &[&format!("error: ConfigMap NS/shared: {conflict}")]);
    diff(&case, &edits, 1, &["1 to change, 0 to prune, 0 pending, 0 errors"]);

    case.home.apply(&edits[0]);
    case.expect("a", "Conflict", &conflict);
    case.home.apply(&edits[1]);
    case.expect("a", "Ready", "");
    assert_eq!(case.value("shared"), "2");
}

#[test]
fn take_over_shows_the_fields_that_it_would_drop() {
    let case = Case::new();
    create_with_kubectl(&case, &config_map("a", "1").with("data: {stale: old}"));
    case.away.patch("ConfigMap/a", "data: {controller: stays}");
    let merging = diff(
        &case,
        &[case.manifest("m", &[config_map("a", "1")], "")],
        1,
        &["whenready.dev/managed: adopted"],
    );
    assert!(!merging.contains("-  stale"), "{merging}");

    let taking = [case.manifest("m", &[config_map("a", "1")], "adoptionPolicy: TakeOver")];
    let shown = diff(&case, &taking, 1, &["\n-  stale: old\n", "whenready.dev/managed: created"]);
    assert!(!shown.contains("-  controller"), "{shown}");
    assert_eq!(case.away.get("ConfigMap/a")["data"]["stale"], "old");
    case.home.apply(&taking[0]);
    case.expect("m", "Ready", "");
    assert_eq!(case.away.get("ConfigMap/a")["data"], json!({"key": "1", "controller": "stays"}));
}

const MANIFESTS: usize = 3;
const NAMES: usize = 10;

/// What happens to the ConfigMaps of one round, by name.
#[derive(Debug, Default, PartialEq)]
struct Effects {
    created: BTreeSet<String>,
    deleted: BTreeSet<String>,
    /// Those that stay, and that a manifest lets go of.
    released: BTreeSet<String>,
    /// Those that stay with other content, and that no manifest lets go of.
    changed: BTreeSet<String>,
    manifests_in_conflict: BTreeSet<String>,
}

impl Effects {
    fn foretold(output: &str) -> Self {
        let mut effects = Self::default();
        for (manifest, headline) in
            output.lines().filter_map(|line| line.strip_prefix("manifest ")?.split_once(", target prod: "))
        {
            let words: Vec<_> = headline.split([' ', '/']).collect();
            let (set, name) = match words[0] {
                "create" => (&mut effects.created, words[3]),
                "prune" => (&mut effects.deleted, words[3]),
                "keep" => (&mut effects.released, words[3]),
                "change" => (&mut effects.changed, words[3]),
                "error:" => (&mut effects.manifests_in_conflict, manifest),
                _ => continue,
            };
            set.insert(name.to_owned());
        }
        effects.released.retain(|name| !effects.deleted.contains(name));
        effects.changed.retain(|name| !effects.created.contains(name) && !effects.released.contains(name));
        effects
    }

    fn observed(before: &Snapshot, after: &Snapshot, manifests: &[Value]) -> Self {
        let mut effects = Self::default();
        effects
            .created
            .extend(after.objects.keys().filter(|name| !before.objects.contains_key(*name)).cloned());
        for (name, old) in &before.objects {
            let content = |object: &Value| {
                json!([object["data"], object["metadata"]["labels"], object["metadata"]["annotations"]])
            };
            let is_released =
                before.listed.difference(&after.listed).any(|(_, uid)| old["metadata"]["uid"] == **uid);
            match after.objects.get(name) {
                None => effects.deleted.insert(name.clone()),
                Some(_) if is_released => effects.released.insert(name.clone()),
                Some(new) => content(new) != content(old) && effects.changed.insert(name.clone()),
            };
        }
        let in_conflict = manifests.iter().filter(|manifest| has_reason(manifest, "Conflict"));
        effects
            .manifests_in_conflict
            .extend(in_conflict.map(|manifest| text(&manifest["metadata"]["name"]).to_owned()));
        effects
    }
}

struct Snapshot {
    objects: BTreeMap<String, Value>,
    /// Each manifest with each UID in its inventory.
    listed: BTreeSet<(String, String)>,
}

impl Snapshot {
    fn take(case: &Case) -> Self {
        let mut listed = BTreeSet::new();
        for delivery in case.home.list("Delivery") {
            let words = delivery["status"]["inventory"]
                .as_array()
                .into_iter()
                .flatten()
                .flat_map(|line| text(line).split(' '));
            let uids = words.filter_map(|word| word.strip_prefix("uid="));
            listed
                .extend(uids.map(|uid| (text(&delivery["spec"]["manifestName"]).to_owned(), uid.to_owned())));
        }
        let objects = case
            .away
            .list("ConfigMap")
            .into_iter()
            .map(|object| (text(&object["metadata"]["name"]).to_owned(), object));
        Self { objects: objects.filter(|(name, _)| name.starts_with('o')).collect(), listed }
    }
}

/// Each round drops objects from one manifest only, and all manifests agree on values. Otherwise the
/// outcome would depend on which Delivery is faster.
#[test]
fn after_random_edits_and_drift_the_operator_does_what_diff_said() {
    let rounds = std::env::var("ROUNDS").map_or(8, |rounds| rounds.parse().unwrap());
    let mut case = Case::with_full_grace();
    let mut random = fastrand::Rng::with_seed(seed());
    let mut lists: [BTreeSet<usize>; MANIFESTS] = Default::default();
    let mut values = [0; NAMES];
    for round in 0..rounds {
        case.operator.kill();
        lists[random.usize(..MANIFESTS)].retain(|_| random.bool());
        for _ in 0..4 {
            lists[random.usize(..MANIFESTS)].insert(random.usize(..NAMES));
            values[random.usize(..NAMES)] += 1;
            let name = format!("o{}", random.usize(..NAMES));
            let path = format!("ConfigMap/{name}");
            match (case.away.try_get(&path), random.u8(..3)) {
                (None, 0) => {
                    create_with_kubectl(&case, &config_map(&name, "theirs").with("data: {stale: old}"));
                }
                (Some(_), 0) => case.away.delete(&path),
                (Some(_), 1) => _ = case.away.patch(&path, "data: {key: drifted}"),
                _ => {}
            }
        }
        let spec = json!({
            "variables": {"round": round.to_string()},
            "prune": random.u8(..5) > 0,
            "conflictPolicy": if random.u8(..4) == 0 { "Fail" } else { "Force" },
            "adoptionPolicy": if random.u8(..4) == 0 { "TakeOver" } else { "Merge" },
        });
        let object = |number: &usize| {
            let object = config_map(&format!("o{number}"), &values[*number].to_string());
            if *number == 0 { annotated(object, "deletion-policy", "Orphan") } else { object }
        };
        let manifest = |(index, list): (usize, &BTreeSet<_>)| {
            case.manifest(&format!("m{index}"), &list.iter().map(object).collect::<Vec<_>>(), &spec)
        };
        let manifests: Vec<_> = lists.iter().enumerate().map(manifest).collect();

        let before = Snapshot::take(&case);
        let output = whenready(&case, "diff -f -", stream(&manifests));
        assert_eq!(Snapshot::take(&case).objects, before.objects, "diff wrote to the target");
        case.home.apply(stream(&manifests));
        case.operator.restart();
        until(format!("round {round} ends as diff said:\n{}", output.stdout), || {
            let manifests = case.home.list("ManagedManifest");
            let deliveries = case.home.get("Delivery").to_string();
            let is_settled = |manifest| has_reason(manifest, "Ready") || has_reason(manifest, "Conflict");
            require(
                manifests.iter().all(is_settled) && !deliveries.contains("about to be removed"),
                json!(manifests),
            )?;
            let observed = Effects::observed(&before, &Snapshot::take(&case), &manifests);
            require(observed == Effects::foretold(&output.stdout), format!("{observed:?}"))
        });
    }
}
