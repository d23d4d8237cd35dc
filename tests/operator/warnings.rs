//! What is accepted but is probably a mistake reaches the user as a warning.

use crate::{diff::diff, support::*};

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
fn a_misspelled_placeholder_is_delivered_as_text_with_a_warning_everywhere() {
    let case = Case::new();
    let objects = [config_map("a", "<< vars.x >>"), secret("b", &[("a", "<< vars.hunter2 >>")])];
    let manifest = case.manifest("m", &objects, "");
    let warning = "spec.manifests[0]: << vars.x >> is not a valid placeholder, so it is delivered as it is";
    let shown = diff(&case, std::slice::from_ref(&manifest), 1, &[warning]);
    let validated = whenready(&case, "validate -f -", &manifest).success();
    assert!(validated.starts_with("warning: ") && validated.contains(warning), "{validated}");
    let wrapped = whenready(&case, "wrap m --target prod -f -", &objects[0]);
    assert!(wrapped.code == 0 && wrapped.stderr.contains("<< vars.x >>"), "{wrapped:?}");

    case.deliver("m", &objects, "");
    assert_eq!(case.value("a"), "<< vars.x >>");
    case.expect_event("Warning", "NotAPlaceholder", warning);
    case.expect_event("Warning", "NotAPlaceholder", "spec.manifests[1]: a text with <<");
    assert!(!(shown + &validated + &case.all_output()).contains("hunter2"));
}
