//! Things arrive in any order, and what can be applied is applied meanwhile.

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Secret,
    Server,
    Target,
    Manifest,
    Definition,
}

/// Brings the parts in, and after each checks that the status names the first thing still missing.
fn play(case: &Case, round: &str, order: &[Part], url: &str, away: &Api, mut start_server: impl FnMut()) {
    let group = format!("{round}.{}", case.group());
    for (index, part) in order.iter().enumerate() {
        match part {
            Part::Secret => drop(case.home.apply(credentials(round, url))),
            Part::Server => start_server(),
            Part::Target => drop(case.home.apply(target(round))),
            Part::Manifest => drop(case.home.apply(manifest(round, round, &[issuer(&group, "selfsigned")]))),
            Part::Definition => drop(away.apply(definition(&group, "ClusterIssuer", false))),
        }
        let lacks = |part| !order[..=index].contains(&part);
        let (reason, words) =
            match [Part::Manifest, Part::Target, Part::Secret, Part::Server, Part::Definition]
                .into_iter()
                .find(|part| lacks(*part))
            {
                Some(Part::Manifest) => continue,
                Some(Part::Target) => {
                    ("WaitingForTarget", format!("target {round}: ClusterTarget not found"))
                }
                Some(Part::Secret) => {
                    ("WaitingForTarget", format!("target {round}: Secret {round} not found"))
                }
                Some(Part::Server) => ("WaitingForTarget", format!("target {round}: {url}")),
                Some(Part::Definition) => ("WaitingForKind", "ClusterIssuer".to_owned()),
                None => ("Ready", String::new()),
            };
        case.expect(round, reason, &words);
    }
    assert_eq!(origin(&away.get(&format!("ClusterIssuer.{group}/selfsigned"))), "created", "{order:?}");
}

fn assert_nobody_was_alarmed(case: &Case) {
    let warnings: Vec<_> =
        case.home.list("Event").into_iter().filter(|event| event["type"] != "Normal").collect();
    assert!(warnings.is_empty() && !case.operator.log().contains("WARN"), "{}", case.all_output());
}

#[test]
fn the_issuer_lands_whatever_the_order() {
    let (case, mut random) = (Case::bare(), fastrand::Rng::with_seed(seed()));
    for round in 0..16 {
        let mut order = [Part::Secret, Part::Server, Part::Target, Part::Manifest, Part::Definition];
        random.shuffle(&mut order);
        let mut proxy = Proxy::new(&AWAY, Mode::Down);
        play(&case, &format!("round-{round}"), &order, &proxy.url(), &case.away, || proxy.set(Mode::Open));
    }
    assert_nobody_was_alarmed(&case);
}

#[test]
fn the_issuer_lands_on_a_cluster_that_is_started_last_but_for_its_crd() {
    let (case, mut cluster) = (Case::bare(), Server::planned());
    let order = [Part::Manifest, Part::Target, Part::Secret, Part::Server, Part::Definition];
    play(&case, "late", &order, &cluster.url(), &cluster.api(), || cluster.start());
}

#[test]
fn what_waits_for_a_kind_or_a_namespace_holds_back_nothing_else() {
    let case = Case::new();
    let later = format!("{}-later", case.name);
    let elsewhere = config_map("b", "").with(json!({"metadata": {"namespace": later}}));
    case.declare("m", &[case.custom_object("Widget", "a"), elsewhere, config_map("c", "")], "");
    let waiting =
        case.expect("m", "WaitingForNamespace", &format!("namespace {later} not found (and 1 more"));
    assert!(!holds(&waiting, "Applied"));
    case.away.get("ConfigMap/c");

    case.away.create_namespace(&later).until_exists("ConfigMap/b");
    case.expect("m", "WaitingForKind", "Widget");
    case.define("Widget", false);
    case.expect("m", "Ready", "3 objects");
    assert_nobody_was_alarmed(&case);
}

#[test]
fn one_manifest_can_bring_its_own_namespace_and_crd_in_any_order() {
    let case = Case::new();
    let namespace = format!("{}-own", case.name);
    let widget = case.custom_object("Widget", "a").with(json!({"metadata": {"namespace": namespace}}));
    case.deliver(
        "m",
        &[widget, definition(&case.group(), "Widget", false), object("v1", "Namespace", &namespace)],
        "",
    );
    case.away.within(&namespace).get(&format!("Widget.{}/a", case.group()));
}

#[test]
fn a_source_that_comes_or_changes_later_is_picked_up() {
    let case = Case::new();
    case.declare("m", &[], "manifestsFrom: [{configMapRef: {name: one}}, {secretRef: {name: two, key: k}}]");
    case.expect("m", "WaitingForSource", "ConfigMap one not found");
    case.home.apply(config_map("one", &config_map("a", "1").to_string()));
    case.expect("m", "WaitingForSource", "Secret two not found");
    assert!(case.away.try_get("ConfigMap/a").is_none());
    case.home.apply(secret("two", &[("k", &config_map("b", "1").to_string())]));
    case.expect("m", "Ready", "2 objects");

    let version =
        &case.home.apply(config_map("one", &config_map("a", "2").to_string()))["metadata"]["resourceVersion"];
    case.home.until("ManagedManifest/m", |manifest| {
        holds(manifest, "Ready") && manifest["status"]["sources"][0]["resourceVersion"] == *version
    });
    assert_eq!(case.value("a"), "2");
}

#[test]
fn a_webhook_that_does_not_answer_is_waited_for() {
    let (case, nobody) = (Case::new(), Port::reserve());
    case.away.apply(dead_webhook(&case.name, &json!({"url": nobody.url("https")})));
    let hooked = |name| config_map(name, "").with("metadata: {labels: {hooked: 'yes'}}");
    until("the webhook is active", || require(case.away.try_apply(hooked("probe")).is_err(), "it is not"));

    case.declare("m", &[hooked("a"), config_map("b", "")], "");
    case.expect("m", "WaitingForWebhook", "dead.example.test");
    case.away.get("ConfigMap/b");
    case.away.delete(&format!("ValidatingWebhookConfiguration/{}", case.name));
    case.expect("m", "Ready", "");
    assert_nobody_was_alarmed(&case);
}

#[test]
fn a_webhook_configuration_waits_for_the_workload_behind_it() {
    let case = Case::new();
    let webhook = dead_webhook(&case.name, &json!({"service": {"namespace": case.name, "name": "hook"}}));
    let path = format!("ValidatingWebhookConfiguration/{}", case.name);
    case.declare("m", &[webhook.clone(), deployment("hook").with("spec: {replicas: -1}")], "");
    case.expect("m", "ApplyFailed", "Deployment");
    assert!(case.away.try_get(&path).is_none());
    case.declare("m", &[webhook, deployment("hook")], "");
    case.away.until_exists(&path);
}

#[test]
fn depends_on_and_wait_for_hold_a_manifest_until_they_are_healthy() {
    let case = Case::new();
    let wait_for = json!({"apiVersion": format!("{}/v1", case.group()), "kind": "Widget", "name": "theirs"});
    case.declare("app", &[config_map("app", "")], json!({"dependsOn": [{"name": "base"}]}));
    case.expect("app", "WaitingForDependency", "ManagedManifest base not found");
    case.declare("base", &[config_map("base", "")], json!({"waitFor": [wait_for]}));
    case.expect("base", "WaitingForObject", "does not serve Widget");

    let kind = case.define("Widget", true);
    case.expect("app", "WaitingForDependency", "theirs: not found");
    case.away.apply(case.custom_object("Widget", "theirs"));
    case.expect("base", "WaitingForObject", "no Ready condition yet");
    assert_eq!(case.writes("configmaps"), 0);
    case.away
        .patch(&format!("{kind}/theirs/status"), "status: {conditions: [{type: Ready, status: 'True'}]}");
    case.expect("app", "Ready", "");
}
