//! `whenready health`, and with it the built-in health checks for single kinds.

use crate::support::{apply::*, *};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operator/fixtures/health");

/// The name of each example starts with its verdict.
#[test]
fn each_example_of_a_project_gets_its_verdict() {
    let printed = run(tool(BINARY).args(["health", "-f", EXAMPLES]), "").success();
    let verdicts: Vec<_> = printed.lines().filter(|line| !line.starts_with("  rule: ")).collect();
    let is_right = |line: &&&str| {
        let (object, verdict) = line.split_once(": ").unwrap();
        let name = object.rsplit([' ', '/']).next().unwrap();
        verdict.to_lowercase().starts_with(name.split('-').next().unwrap())
    };
    let wrong: Vec<_> = verdicts.iter().filter(|line| !is_right(line)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/health/rules")).unwrap() {
        let project = file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        assert!(
            printed.contains(&format!("the built-in health check for {project}\n")),
            "{project} has no example"
        );
    }
}

#[test]
fn it_names_the_rule_and_uses_the_crds_and_checks_among_the_files() {
    let thing = |kind, name, status: &str| object("a.io/v1", kind, name).with(status);
    let check = "spec: {healthChecks: [{group: a.io, kind: Own, ready: 'self.status.n > 1'}]}";
    let files = [
        definition("a.io", "Printed", true),
        manifest("m", "prod", &[]).with(check),
        thing("Printed", "a", ""),
        thing("Own", "b", "status: {n: 2}"),
        thing("Other", "c", "status: {n: 2}"),
        thing("Other", "d", r#"status: {phase: "Failed\e[2J"}"#),
    ];
    let printed = run(&mut standalone("health", &files), "").success();
    let expected = "\
Printed a: Progressing: no Ready condition yet
  rule: what its CRD says of its status
Own b: Healthy
  rule: healthChecks of ManagedManifest m
Other c: Unknown: it does not block Ready
  rule: none
Other d: Unhealthy: its phase is not a healthy one: Failed";
    assert!(printed.starts_with(expected) && !printed.contains('\x1b'), "{printed}");
}
