//! `validate` and `wrap`, which read users' files.

use crate::support::*;

fn offline(arguments: &str, input: impl AsRef<[u8]>) -> Output {
    run(tool(BINARY).args(arguments.split(' ')), input)
}

const MANIFEST: &str = "# a comment
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: m}
spec:
  targetRef: {name: prod}
  manifests:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: b}
  yaml: |
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: c}
    ---
    apiVersion: v1
    kind: Secret
    metadata: {name: d}
  prune: true
";

#[test]
fn validate_names_file_and_line() {
    assert_eq!(offline("validate -f -", MANIFEST).success(), "1 object, 0 errors\n");
    for (old, new, expected) in [
        ("prune: true", "prune: maybe", ":20: spec.prune: must be true or false"),
        ("prune: true", "driftPolicy: repair", ":20: spec.driftPolicy: must be one of"),
        ("prune: true", "prunes: true", ":20: spec.prunes: unknown field"),
        ("prune: true", "targetSelector: {}", ":5: spec: set exactly one of targetRef and targetSelector"),
        ("prune: true", "variablesFrom: [{}]", ":20: spec.variablesFrom[0]: set exactly one"),
        ("prune: true", "dependsOn: [{name: m}]", ":20: spec.dependsOn: a cycle: m → m"),
        (
            "prune: true",
            "healthChecks: [{kind: A, ready: 'self.'}]",
            ":20: spec.healthChecks[0].ready: invalid CEL",
        ),
        ("{name: prod}", "{name: Prod}", ":6: spec.targetRef.name: must match"),
        ("{name: b}", "{}", ":9: spec.manifests[1]: the object has no metadata.name"),
        ("{name: b}", "{name: '<< var.a | nope >>'}", ":9: spec.manifests[1]: var.a has an unknown filter"),
        ("{name: d}", "{}", ":17: spec.yaml, document 2, line 5: the object has no metadata.name"),
        ("{name: m}", "{name: m", ", document 1, line "),
        ("kind: ManagedManifest", "kind: Manifest", ":3: kind: whenready.dev/v1alpha1 has"),
    ] {
        let output = offline("validate -f -", MANIFEST.replace(old, new));
        assert!(
            output.code == 1 && output.stdout.contains(&format!("error: standard input{expected}")),
            "{expected}: {output:?}"
        );
    }
}

#[test]
fn validate_finds_the_line_in_a_list_and_for_a_message_that_starts_with_no_path() {
    let list = "kind: List
items:
  - {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {server: a.test, token: t}}
  - apiVersion: whenready.dev/v1alpha1
    kind: ManagedManifest
    metadata: {name: m}
    spec:
      targetRef: {name: prod}
      yaml: '# nothing'
  - apiVersion: whenready.dev/v1alpha1
    kind: ClusterTarget
    metadata: {name: prod}
    spec:
      secretRef: {name: s}
      auth: {aws: {secretRef: {name: s}}}
";
    let output = offline("validate -f -", list);
    for expected in
        [":7: spec.yaml holds no objects", ":15: spec.auth, with Secret s: aws.clusterName is missing"]
    {
        assert!(output.stdout.contains(&format!("standard input{expected}")), "{output:?}");
    }
}

#[test]
fn validate_reads_folders_and_uses_the_sources_in_them() {
    let folder = scratch("files");
    let validate = || offline(&format!("validate -f {}", folder.display()), "");
    assert!(validate().stderr.contains("holds no objects"));
    std::fs::write(folder.join("README.md"), "not: [yaml").unwrap();
    std::fs::write(
        folder.join("m.yml"),
        MANIFEST.replace("prune: true", "manifestsFrom: [{configMapRef: {name: more}}]"),
    )
    .unwrap();
    assert!(validate().success().contains("note: "));
    std::fs::write(folder.join("source.json"), config_map("more", "kind: A").to_string()).unwrap();
    assert!(
        validate()
            .stdout
            .contains("m.yml:2: ConfigMap more, key key, document 1, line 1: the object has no apiVersion")
    );
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let clean = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  text: |\n    é\n    on\n";
    let wrap = |input: &[u8]| offline("wrap m --target prod -f -", input);
    let expected = wrap(clean.as_bytes()).success();
    let windows = format!("\u{feff}# saved on Windows\n{clean}").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [windows.as_bytes(), &utf16, format!("{:#}", documents(clean)[0]).as_bytes()] {
        assert_eq!(wrap(variant).success(), expected);
    }
    let latin1: Vec<u8> = clean.chars().map(|c| c as u8).collect();
    for (input, words) in [
        (&latin1[..], "not UTF-8"),
        (&utf16[2..], "not UTF-8"),
        (b"# nothing\n", "holds no objects"),
        (b"kind: A", "line 1"),
    ] {
        let output = wrap(input);
        assert!(output.code == 1 && output.stdout.is_empty() && output.stderr.contains(words), "{output:?}");
    }
}

#[test]
fn wrap_spills_large_input_and_secrets_so_that_plain_kubectl_apply_takes_it() {
    let (case, mut random) = (Case::new(), fastrand::Rng::with_seed(seed()));
    let noise = |n| {
        config_map(
            &format!("noise-{n}"),
            &std::iter::repeat_with(|| random.alphanumeric()).take(60_000).collect::<String>(),
        )
    };
    let mut objects: Vec<_> = (0..12).map(noise).collect();
    objects.extend([
        config_map("awkward", "on").with("data: {a: '0644', b: '1e3', c: \"x\\n---\\n y \"}"),
        secret("s", &[("a", "hunter2")]),
    ]);

    for objects in [&objects[..], &objects[12..]] {
        let wrapped = offline(
            &format!("wrap m --target prod -n {0} --default-namespace {0} -f -", case.name),
            stream(objects),
        )
        .success();
        let resources = documents(&wrapped);
        let count = |kind| resources.iter().filter(|resource| resource["kind"] == kind).count();
        assert_eq!((count("ConfigMap"), count("Secret")), (wrapped.matches("sha256:").count(), 1));
        assert!((count("ConfigMap") > 1) == (objects.len() > 2) && !wrapped.contains("hunter2"));
        offline("validate -f -", &wrapped).success();

        run(HOME.server.tool("kubectl").args(["apply", "-f-"]), &wrapped).success();
        case.home.patch("ManagedManifest/m", "spec: {removalLimit: {objects: 100%}}");
        case.expect("m", "Ready", &format!("{} objects", objects.len()));
        for wanted in objects.iter().filter(|object| object["kind"] == "ConfigMap") {
            assert!(
                case.away.request("GET", &case.away.path_of(wanted), &Value::Null).unwrap()["data"]
                    == wanted["data"]
            );
        }
        assert_eq!(case.away.get("Secret/s")["data"]["a"], *base64("hunter2"));
    }
}

#[test]
fn wrap_refuses_any_input_that_is_empty() {
    let folder = scratch("wrap");
    std::fs::write(folder.join("a.yaml"), config_map("a", "").to_string()).unwrap();
    std::fs::write(folder.join("comment.yaml"), "# This template is switched off.").unwrap();
    let wrap = |second: &str, input: &str| {
        run(
            tool(BINARY)
                .current_dir(&folder)
                .args(["wrap", "m", "--target", "prod", "-f", "a.yaml", "-f", second]),
            input,
        )
    };
    assert_eq!(wrap(".", "").code, 0);
    std::fs::write(folder.join("blank.yaml"), "\u{feff}\r\n").unwrap();
    for (second, input, name) in
        [("-", "", "standard input"), ("-", "---\n", "standard input"), (".", "", "blank.yaml")]
    {
        let output = wrap(second, input);
        assert!(
            output.code == 1
                && output.stdout.is_empty()
                && output.stderr.contains(&format!("{name} holds no objects")),
            "{output:?}"
        );
    }
}
