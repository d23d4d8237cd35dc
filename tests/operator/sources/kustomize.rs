//! Folders with a kustomization, compared with what the real tools make of them.

use std::path::Path;

use crate::support::{git::*, sops::AgeKey, *};

const DECRYPT: &str = "decrypt: {secretRef: {name: keys}}";

const OVERLAY: &str = "
resources: [../../base, secrets.yaml, ./linked]
components: [../../components/debug]
namePrefix: prod-
labels: [{pairs: {tier: prod}, includeTemplates: true}]
images: [{name: a, newTag: '2.0'}]
replicas: [{name: web, count: 3}]
configMapGenerator:
  - {name: settings, behavior: merge, files: [app.conf, renamed=data/blob.bin], envs: [plain.env]}
secretGenerator:
  - {name: generated, envs: [secret.env], files: [token.txt, secret.env, config.yaml, config.json], literals: [a=b]}
patches:
  - path: patch.yaml
  - path: secret-patch.yaml
  - target: {kind: ConfigMap, name: main}
    patch: '- {op: add, path: /data/patched, value: \"yes\"}'
patchesStrategicMerge:
  - |
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: main, annotations: {inline: patch}}
replacements: [{path: replacement.yaml}]
transformers: [transformer.yaml]
";

/// Returns the files that are encrypted.
fn write_overlay(repository: &Repository, key: &AgeKey) -> [(&'static str, String); 6] {
    let secrets =
        [secret("one", &[("password", "hunter2"), ("on", "on")]), secret("two", &[("a", "line\nline\n")])];
    let encrypted = [
        ("secrets.yaml", key.encrypt(stream(&secrets))),
        (
            "secret.env",
            key.encrypt_as("a.env", &[], "# comment\nUSER=me\nEMPTY=\nPASSWORD=hunter2=\\n \"x\"\n"),
        ),
        ("token.txt", key.encrypt_as("a.txt", &[], "hunter2\n")),
        ("config.yaml", key.encrypt_as("a.yaml", &[], "# The login.\ndb: {user: me, ports: [1, '2']}\n")),
        ("config.json", key.encrypt_as("a.json", &[], r#"{"data": "a&b"}"#)),
        ("secret-patch.yaml", key.encrypt(secret("two", &[("patched", "hunter2")]))),
    ];
    let env = "{name: a, envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: generated}}]}";
    let replacement =
        "{source: {kind: Deployment, name: web}, targets: [{select: {name: main}, fieldPaths: [data.key]}]}";
    let transformer = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: data/patch.json, target: {kind: Secret}}";
    let files = [
        ("kustomization.yaml", OVERLAY.to_owned()),
        ("app.conf", "a = 1\r\n".to_owned()),
        ("plain.env", "A=1\n".to_owned()),
        (
            "patch.yaml",
            format!(
                "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{template: {{spec: {{containers: [{env}]}}}}}}}}"
            ),
        ),
        ("replacement.yaml", replacement.to_owned()),
        ("transformer.yaml", transformer.to_owned()),
        (
            "data/patch.json",
            r#"[{"op": "add", "path": "/metadata/labels/by", "value": "plugin"}]"#.to_owned(),
        ),
        ("unused.yaml", "not: [valid".to_owned()),
    ];
    for (name, content) in files.iter().chain(&encrypted) {
        repository.write(&format!("overlays/prod/{name}"), content);
    }
    repository
        .write("overlays/prod/data/blob.bin", [0, 159, 146, 150])
        .link("overlays/prod/linked", "../../extra")
        .write("extra/Kustomization", "configMapGenerator: [{name: extra, literals: [a=1]}]")
        .write("base/kustomization.yml", "resources: [all.yaml]\nconfigMapGenerator: [{name: settings, literals: [base=1]}]")
        .write("base/all.yaml", stream(&[deployment("web"), config_map("main", "1")]))
        .write(
            "components/debug/kustomization.yaml",
            "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {debug: 'on'}}",
        );
    encrypted
}

fn kustomize_build(folder: &Path) -> String {
    run(tool(installed("kustomize").join("kustomize")).arg("build").arg(folder), "").success()
}

/// Without what differs between two namespaces, or says who has applied it.
fn contents(api: &Api) -> Vec<Value> {
    let all = ["ConfigMap", "Secret", "Deployment"].into_iter().flat_map(|kind| api.list(kind));
    let all = all.filter(|object| text(&object["metadata"]["name"]).starts_with("prod-"));
    let strip = |mut object: Value| {
        for field in ["labels", "annotations"] {
            let names = object["metadata"][field].as_object_mut().unwrap();
            names.retain(|name, _| !name.starts_with("whenready.dev/") && !name.starts_with("deployment."));
        }
        object.with("{status: null, metadata: {namespace: null, uid: null, resourceVersion: null, managedFields: null, creationTimestamp: null}}")
    };
    all.map(strip).collect()
}

#[test]
fn the_objects_equal_those_of_git_clone_sops_decrypt_and_kustomize_build() {
    let (case, key) = (GitCase::new(), AgeKey::new());
    case.home.apply(key.secret());
    let encrypted = write_overlay(case.repository(), &key);
    case.repository().commit();
    case.follow("path: overlays/prod", DECRYPT);
    case.home.until("ManagedManifest/m", |manifest| holds(manifest, "Applied"));

    let clone = scratch("clone");
    case.repository().git(&format!("clone . {}", clone.display()));
    for (name, _) in encrypted {
        let path = clone.join("overlays/prod").join(name);
        std::fs::write(&path, key.decrypt_as(name, &std::fs::read_to_string(&path).unwrap())).unwrap();
    }
    let reference = case.away.create_namespace(&format!("{}-reference", case.name));
    reference.apply(kustomize_build(&clone.join("overlays/prod")));
    assert_eq!(contents(&reference).len(), 7);
    assert_eq!(contents(&case.away), contents(&reference));
}

#[test]
fn a_decrypted_value_appears_in_no_status_event_log_or_diff() {
    let (case, key) = (GitCase::new(), AgeKey::new());
    case.home.apply(key.secret());
    let repository =
        case.write_value("1").write("app/secret.yaml", key.encrypt(secret("s", &[("password", "hunter2")])));
    let copy_to = |path: &str| {
        let source = json!({"kind": "Secret", "fieldPath": "stringData.password"});
        let targets =
            json!([{"select": {"kind": "ConfigMap"}, "fieldPaths": [path], "options": {"create": true}}]);
        let kustomization = json!({"resources": ["main.yaml", "secret.yaml"], "replacements": [{"source": source, "targets": targets}]});
        repository.write("app/kustomization.yaml", kustomization.to_string()).commit()
    };
    let commit = copy_to("data.key");
    let source = git_source(&case.server.url(), "", DECRYPT);
    let printed = diff(
        &case,
        &[case.manifest("m", &[], json!({"manifestsFrom": [source]}))],
        1,
        &["ConfigMap NS/main"],
    );
    case.follow("", DECRYPT);
    case.expect_delivered(&commit, "hunter2");

    copy_to("metadata.labels.not a key");
    case.expect("m", "ApplyFailed", "");
    let kustomize = |text: &str| {
        case.expect_commit("RenderFailed", &repository.write("app/kustomization.yaml", text).commit())
    };
    kustomize(
        "resources: [secret.yaml, main.yaml]\npatches: [{patch: '- {op: remove, path: /a/b}', target: {kind: Secret}}]",
    );
    case.expect("m", "RenderFailed", "Kustomize: ");
    repository.write("app/bad.yaml", key.encrypt_as("a.yaml", &[], "op: hunter2"));
    kustomize("resources: [main.yaml]\npatches: [{path: bad.yaml}]");
    repository.write("app/plain.yaml", secret("plain", &[("password", "hunter2")]).to_string());
    kustomize("{resources: [plain.yaml], labels: [{pairs: {'1': a}}]}");
    case.expect("m", "RenderFailed", "password");
    kustomize("secretGenerator: [{name: a, literals: [a=hunter2, hunter2]}]");
    case.expect("m", "RenderFailed", "without an equals sign");
    let all = format!("{printed} {}", case.all_output());
    assert!(!all.contains("hunter2") && !all.contains(&base64("hunter2")), "{all}");
}

#[test]
fn ciphertext_is_never_built_and_a_new_key_is_tried_at_once() {
    let (case, key) = (GitCase::new(), AgeKey::new());
    let repository = case.repository();
    let env = key.encrypt_as("a.env", &[], "A=hunter2\nB=2\n");
    let generate = |field: &str, name: &str, content: &str| {
        let generator = json!({"configMapGenerator": [{"name": "main", field: [name], "options": {"disableNameSuffixHash": true}}]});
        repository
            .write(&format!("app/{name}"), content)
            .write("app/kustomization.yaml", generator.to_string())
            .commit()
    };
    case.follow("", "");
    for (field, name, content) in
        [("envs", "a.env", env.clone()), ("files", "key", key.encrypt_as("a.txt", &[], "hunter2"))]
    {
        generate(field, name, &content);
        case.expect("m", "DecryptionFailed", &format!("app/{name}: it is encrypted with SOPS"));
    }
    case.follow("interval: 1h", DECRYPT);
    case.expect("m", "WaitingForSource", "Secret keys not found");
    case.home.apply(AgeKey::new().secret());
    case.expect("m", "DecryptionFailed", "not encrypted for any key");
    case.home.apply(key.secret());
    case.expect("m", "Ready", "");

    case.follow("", DECRYPT);
    generate(
        "envs",
        "a.env",
        &env.lines().filter(|line| !line.starts_with("B=")).collect::<Vec<_>>().join("\n"),
    );
    case.expect("m", "DecryptionFailed", "MAC does not match");
    generate("files", "a.ini", &key.encrypt_as("a.ini", &[], "[a]\nb = hunter2\n"));
    case.expect("m", "DecryptionFailed", "INI");
    assert_eq!(case.value("main"), "hunter2");
}

#[test]
fn an_oci_artifact_is_built_too_and_another_of_its_folders_needs_no_registry() {
    let (case, server, files) = (Case::new(), ChartServer::start(), Repository::init());
    case.home.apply(ChartServer::credentials("login"));
    files
        .write("base/kustomization.yaml", "resources: [a.yaml]")
        .write("base/a.yaml", config_map("main", "1").to_string());
    files.write("prod/kustomization.yaml", "{resources: [../base], nameSuffix: -prod}");
    server.push_artifact("app:v1", &files.folder);
    let declare = |path: &str| {
        let oci = json!({"ref": format!("{}/app:v1", server.oci()), "path": path});
        case.declare_source(&json!({"oci": oci, "credentialsRef": {"name": "login"}}));
    };
    declare("base");
    case.expect("m", "Ready", "");
    server.set_down(true);
    declare("./prod/");
    case.expect("m", "Ready", "");
    assert_eq!(case.value("main-prod"), "1");
    declare("");
    case.expect(
        "m",
        "FetchFailed",
        "it has base/kustomization.yaml, but is not itself a folder with a kustomization",
    );
}

#[test]
fn a_build_waits_for_the_program() {
    let program = scratch("later").join("kustomize");
    let case = Case::custom(&AWAY, |command, _| _ = command.env("WHENREADY_KUSTOMIZE", &program)).connected();
    case.home.apply(ChartServer::credentials("login"));
    let case = GitCase { case, server: GitServer::start() };
    let commit = case.write_value("1").write("app/kustomization.yaml", "resources: [main.yaml]").commit();
    case.follow("", "");
    case.expect("m", "RenderFailed", "install Kustomize 5");
    std::os::unix::fs::symlink(installed("kustomize").join("kustomize"), program).unwrap();
    case.expect_delivered(&commit, "1");
}

#[test]
fn the_commands_build_a_local_folder_in_the_same_way() {
    let (case, repository) = (Case::new(), Repository::init());
    let main = config_map("main", "1").to_string();
    repository
        .write("base/kustomization.yaml", "resources: [a.yaml]")
        .write("base/a.yaml", &main)
        .write("b.yaml", config_map("b", "2").to_string());
    let saved_on_windows = "\u{feff}resources:\r\n  - ../base\r\n  - ../b.yaml\r\nnamePrefix: x-\r\n";
    repository.write("prod/kustomization.yaml", saved_on_windows);
    let folder = repository.folder.display();
    case.home.apply(
        whenready(
            &case,
            &format!("wrap m --target prod --default-namespace {} -f {folder}/prod", case.name),
            "",
        )
        .success(),
    );
    case.expect("m", "Ready", "");
    assert_eq!([case.value("x-main"), case.value("x-b")], ["1", "2"]);
    assert!(
        whenready(&case, &format!("validate -R -f {folder}/prod -f {folder}/base"), "")
            .success()
            .contains("3 objects, 0 errors")
    );

    let refusal = |words: &str| {
        let output = whenready(&case, &format!("validate -f {folder}/prod"), "");
        assert!(output.code == 1 && output.stdout.contains(words), "{output:?}");
    };
    repository.write("prod/kustomization.yaml", "configMapGenerator: [{name: a, files: [../.git/config]}]");
    refusal("prod/kustomization.yaml: ../.git/config does not exist");
    repository.write("prod/kustomization.yaml", saved_on_windows);
    std::fs::remove_dir_all(repository.folder.join(".git")).unwrap();
    refusal("../b.yaml is outside its folder");
}
