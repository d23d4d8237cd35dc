//! Discovery may lack an API for a moment, which does not mean that it is gone.

use crate::support::{charts::*, *};

/// A chart with two Widgets, which it renders only if the cluster serves them.
fn widget_chart(case: &Case) -> Chart {
    let widgets = ["a", "b"].map(|name| format!("{:#}", case.custom_object("Widget", name))).join("\n---\n");
    let condition = format!(".Capabilities.APIVersions.Has \"{}/v1/Widget\"", case.group());
    web("1.0.0").file("templates/widgets.yaml", format!("{{{{ if {condition} }}}}\n{widgets}\n{{{{ end }}}}"))
}

fn uids(case: &Case, kind: &str) -> Vec<Value> {
    case.away.list(kind).iter().map(|object| object["metadata"]["uid"].clone()).collect()
}

fn behind_gateway() -> (Case, Gateway, String) {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    let kind = case.define("Widget", false);
    (case, gateway, kind)
}

/// Answers as a server does that has just started. Requests for `forbidden` are refused.
fn discovery_without(
    group: String,
    forbidden: &'static str,
) -> impl FnMut(&str, &str) -> Option<http::Response<String>> {
    let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
        application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";
    let request = http::Request::get("/apis").header("accept", accept).body(Vec::new()).unwrap();
    let mut list: Value = RUNTIME.block_on(AWAY.api().client.request(request)).unwrap();
    list["items"].as_array_mut().unwrap().retain(|item| item["metadata"]["name"] != group);
    move |_, path| {
        let (code, body) = match path.strip_prefix("/apis")? {
            "" => (200, list.to_string()),
            rest if [format!("/{group}"), format!("/{group}/v1")].iter().any(|own| own == rest) => {
                (404, String::new())
            }
            rest if rest.starts_with(forbidden) => (403, String::new()),
            _ => return None,
        };
        http::Response::builder().status(code).body(body).ok()
    }
}

#[test]
fn a_chart_that_is_rendered_while_discovery_lacks_a_group_keeps_its_objects_until_the_crd_is_gone() {
    let (case, gateway, kind) = behind_gateway();
    case.store_chart(&widget_chart(&case));
    case.declare_chart("", "");
    case.expect("web", "Ready", "3 objects");
    let before = uids(&case, &kind);

    gateway.inject(discovery_without(case.group(), "/none"));
    case.declare_chart("values: {key: second}", "");
    case.expect("web", "Ready", "3 objects");
    assert_eq!((case.value("main"), uids(&case, &kind)), ("second".to_owned(), before));

    gateway.inject(|_, _| None);
    let crd = format!("CustomResourceDefinition/widgets.{}", case.group());
    case.declare_chart("values: {key: second}", "suspend: true");
    case.expect("web", "Suspended", "");
    case.away.delete(&crd);
    case.away.until_gone(&crd);
    case.declare_chart("values: {key: third}", "");
    case.expect("web", "Ready", "1 object");
}

#[test]
fn a_first_render_in_that_moment_does_not_call_the_release_ready_without_them() {
    let (case, gateway, kind) = behind_gateway();
    case.away.until_exists(&format!("APIService/v1.{}", case.group()));
    gateway.inject(discovery_without(case.group(), "/none"));
    case.store_chart(&widget_chart(&case));
    case.declare_chart("", "");
    case.expect("web", "WaitingForKind", "Widget");
    gateway.inject(|_, _| None);
    case.expect("web", "Ready", "3 objects");
    assert_eq!(uids(&case, &kind).len(), 2);
}

#[test]
fn credentials_that_cannot_see_what_is_registered_read_discovery_a_second_time() {
    let (case, gateway, kind) = behind_gateway();
    case.store_chart(&widget_chart(&case));
    case.declare_chart("", "");
    case.expect("web", "Ready", "3 objects");
    let before = uids(&case, &kind);

    let (mut gap, mut is_over) = (discovery_without(case.group(), "/apiregistration.k8s.io"), false);
    gateway.inject(move |method, path| {
        let answer = gap(method, path)?;
        is_over |= answer.status() == 403;
        (!is_over || answer.status() == 403).then_some(answer)
    });
    case.declare_chart("values: {key: second}", "");
    case.expect("web", "Ready", "3 objects");
    assert_eq!((case.value("main"), uids(&case, &kind)), ("second".to_owned(), before));
}

#[test]
fn an_aggregated_api_that_is_down_still_counts_for_a_chart_that_has_seen_it() {
    let case = Case::new();
    let (kind, service) = (case.define("Widget", false), format!("APIService/v1.{}", case.group()));
    let question = format!(
        "{{{{ .Values.key }}}} {{{{ .Capabilities.APIVersions.Has \"{}/v1/Widget\" }}}}",
        case.group()
    );
    case.store_chart(&web("1.0.0").file("templates/main.yaml", config_map_template("main", &question)));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");

    break_api_service(&case, &service, &kind);
    case.declare_chart("values: {key: second}", "");
    case.expect("web", "Ready", "");
    assert_eq!(case.value("main"), "second true");
    case.away.delete(&service);
}

#[test]
fn an_object_is_neither_forgotten_nor_taken_for_absent_while_discovery_lacks_its_group() {
    for (forbidden, words) in
        [("/none", "no version of it is served"), ("/apiextensions.k8s.io", "not ready yet")]
    {
        let (mut case, gateway, kind) = behind_gateway();
        case.deliver("pruned", &[case.custom_object("Widget", "pruned")], "");
        case.away.apply(case.custom_object("Widget", "absent"));

        case.operator.kill();
        let mut gap = discovery_without(case.group(), forbidden);
        let mut probes = 0;
        gateway.inject(move |method, path| {
            // The first answer lets the target connect, as another server behind the same address would.
            probes += usize::from(path == "/readyz");
            let unready = http::Response::builder().status(500).body(String::new()).ok();
            unready.filter(|_| path == "/readyz" && probes > 1).or_else(|| gap(method, path))
        });
        case.declare("pruned", &[], "");
        case.declare("absent", &[annotated(case.custom_object("Widget", "absent"), "mode", "Absent")], "");
        case.operator.restart();
        case.expect("pruned", "Deleting", words);
        case.expect("absent", "WaitingForKind", "");

        gateway.inject(|_, _| None);
        ["pruned", "absent"].iter().for_each(|name| drop(case.expect(name, "Ready", "")));
        assert!(case.away.list(&kind).is_empty());
    }
}

#[test]
fn a_refusal_from_an_api_server_that_is_starting_is_not_taken_for_a_missing_permission() {
    let (case, gateway, _) = behind_gateway();
    case.deliver("m", &[config_map("a", "1")], "");
    let manifests = case.home.watch("ManagedManifest");
    gateway.inject(|_, path| {
        let status = json!({"status": "Failure", "message": format!("forbidden: User \"a\" cannot get path {path:?}")});
        http::Response::builder().status(403).body(status.to_string()).ok()
    });
    case.declare("m", &[config_map("a", "2")], "");
    case.expect("m", "WaitingForTarget", "the API server is not ready yet");
    gateway.inject(|_, _| None);
    case.expect("m", "Ready", "");
    assert!(manifests.try_iter().all(|(_, event)| !has_reason(&event["object"], "Forbidden")));
}

#[test]
fn nothing_is_sent_to_an_api_server_that_is_starting_unless_it_stays_that_way() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    gateway.inject(|_, path| {
        let response = http::Response::builder().status(500).body("[-]informer-sync failed".to_owned());
        response.ok().filter(|_| path == "/readyz")
    });
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    case.declare("m", &[config_map("a", "1")], "");
    case.expect("m", "WaitingForTarget", "the API server is not ready yet");
    assert_eq!(case.writes(""), 0);
    case.expect("m", "Ready", "");
}
