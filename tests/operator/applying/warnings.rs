//! What is accepted but is probably a mistake reaches the user as a warning.

use crate::support::*;

#[test]
fn the_servers_warnings_become_events_and_show_in_diff_unless_they_may_quote_a_secret() {
    let case = Case::new();
    let label = "metadata: {labels: {pod-security.kubernetes.io/warn: restricted}}";
    case.away.patch(&format!("Namespace/{}", case.name), label);
    let manifest = case.manifest("m", &[job("plain", "a")], "");
    diff(&case, std::slice::from_ref(&manifest), 1, &["warning: Job NS/plain: would violate PodSecurity"]);
    case.home.apply(manifest);
    case.expect_event("Warning", "ServerWarning", r#"/plain: would violate PodSecurity "restricted:latest""#);

    case.home.apply(secret("hidden", &[("a", "hunter2")]));
    let container = "spec: {template: {spec: {containers: [{name: '<< var.a >>', image: a}]}}}";
    case.declare("s", &[job("hidden", "a").with(container)], "variablesFrom: [{secretRef: {name: hidden}}]");
    case.expect_event("Warning", "ServerWarning", "/hidden: details withheld");
    assert!(!case.all_output().contains("hunter2"));
}

#[test]
fn a_misspelled_placeholder_is_refused_everywhere_unless_it_is_escaped() {
    let case = Case::new();
    let typo = config_map("a", "<< vars.x >>");
    let manifest = case.manifest("m", std::slice::from_ref(&typo), "");
    let cause = "<< vars.x >> is not a valid placeholder";
    diff(&case, std::slice::from_ref(&manifest), 2, &[cause]);
    for (command, input) in [("validate -f -", &manifest), ("wrap m --target prod -f -", &typo)] {
        let output = whenready(&case, command, input);
        assert!(output.code == 1 && (output.stdout + &output.stderr).contains(cause), "{command}");
    }

    case.store_chart(&crate::support::charts::web("1.0.0"));
    for (object, spec, place) in [
        (typo, "", "spec.manifests[0]: << vars.x >>"),
        (secret("a", &[("a", "<< vars.hunter2 >>")]), "", "spec.manifests[0]: a text with <<"),
        (
            config_map("a", ""),
            "patches: [{target: {}, patch: {data: {key: '<< vars.x >>'}}}]",
            "spec.patches[0]: <<",
        ),
        (
            config_map("a", ""),
            "helm: {chartFrom: {configMapRef: {name: chart}}, values: {key: '<< vars.x >>'}}",
            "spec.helm: <<",
        ),
    ] {
        case.declare("m", &[object], spec);
        case.expect("m", "InvalidManifest", place);
    }
    assert!(case.writes("") == 0 && !case.all_output().contains("hunter2"));

    let escaped = config_map("a", r#"<< "<<" >> vars.x >> << "<<" >> target.name >> << target.name >>"#);
    case.deliver("m", &[escaped, annotated(config_map("b", "<< vars.x >>"), "substitute", "false")], "");
    assert_eq!([case.value("a"), case.value("b")], ["<< vars.x >> << target.name >> prod", "<< vars.x >>"]);
}
