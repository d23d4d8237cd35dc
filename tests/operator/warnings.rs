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
