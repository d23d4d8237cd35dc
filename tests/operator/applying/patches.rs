//! `spec.patches` edits objects from any source.

use crate::support::{charts::*, *};

#[test]
fn patches_edit_inline_objects_chart_objects_and_hooks_without_another_render() {
    let case = Case::new();
    case.store_chart(
        &web("1.0.0").file("templates/hook.yaml", hook(config_map("hook", "a"), "pre-install", 0, "")),
    );
    let declare = |patches: Value| {
        let inline = config_map("inline", "a").with("data: {dropped: a}");
        case.declare_chart("", json!({"manifests": [inline], "patches": patches}));
    };
    let for_all = json!({"target": {"kind": "ConfigMap"}, "patch": [{"op": "replace", "path": "/data/key", "value": "<< target.name >>"}]});
    declare(json!([for_all, {"target": {"name": "inline", "group": ""}, "patch": "data:\n  dropped: null"}]));
    case.expect("web", "Ready", "");
    for name in ["main", "hook", "inline"] {
        assert_eq!(case.away.get(&format!("ConfigMap/{name}"))["data"], json!({"key": "prod"}), "{name}");
    }
    declare(json!([{"target": {"name": "main"}, "patch": {"data": {"key": "merged"}}}]));
    case.expect("web", "Ready", "");
    assert_eq!((case.value("main"), case.renders()), ("merged".to_owned(), 1));
    declare(json!([{"target": {"name": "mian"}, "patch": {}}]));
    case.expect("web", "InvalidManifest", "spec.patches[0]: its target matches no object");
}

const PATCHED: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: a, finalizers: [example.test/a, example.test/b]}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec:
      nodeSelector: {pool: a, zone: a}
      tolerations: [{key: a, operator: Exists}]
      imagePullSecrets: [{name: a}]
      hostAliases: [{ip: 192.0.2.1, hostnames: [a]}, {ip: 192.0.2.2, hostnames: [b]}]
      topologySpreadConstraints:
        - {topologyKey: zone, whenUnsatisfiable: DoNotSchedule, maxSkew: 1}
        - {topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, maxSkew: 1}
      volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}]
      initContainers: [{name: first, image: a}, {name: second, image: a}]
      containers:
        - name: app
          image: a:1
          args: [serve, --verbose]
          env: [{name: A, value: a}, {name: B, value: b}]
          ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53, protocol: TCP}]
          volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}]
        - {name: sidecar, image: s, ports: [{containerPort: 80}, {containerPort: 81}]}
---
apiVersion: v1
kind: Service
metadata: {name: a}
spec: {clusterIP: None, ports: [{name: a, port: 80}, {name: b, port: 81}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: a}
secrets: [{name: a}]
imagePullSecrets: [{name: a}]
---
apiVersion: GROUP/v1
kind: Widget
metadata: {name: a}
spec: {containers: [{name: app, args: [a]}, {name: sidecar}], old: {a: b}}
";

/// Each is laid over the pod's spec.
const POD_PATCHES: [&str; 16] = [
    "containers: [{name: app, image: 'a:2'}]",
    "containers: [{name: sidecar, image: t}, {name: new, image: new}]",
    "containers: [{name: sidecar, $patch: delete}, {name: none, $patch: delete}]",
    "containers: [{name: only, image: a}, {$patch: replace}]",
    "containers: []",
    "containers: [{name: app, args: [other], env: [{name: B, value: new}, {name: C, value: c}]}]",
    "containers: [{name: app, args: null, env: [{name: A, $patch: delete}]}]",
    "containers: [{name: app, ports: [{containerPort: 53, protocol: TCP, name: a}, {containerPort: 54, protocol: TCP}]}]",
    "containers: [{name: sidecar, ports: [{containerPort: 81, name: b}]}]",
    "containers: [{name: app, volumeMounts: [{mountPath: /b, readOnly: true}]}]",
    "initContainers: [{$patch: delete}]",
    "{nodeSelector: {$patch: replace, arch: a}, tolerations: [{key: b, operator: Exists}]}",
    "{nodeSelector: {$patch: delete}, imagePullSecrets: [{name: b}]}",
    "volumes: [{name: b, emptyDir: null, secret: {secretName: b}}]",
    "hostAliases: [{ip: 192.0.2.2, hostnames: [c]}]",
    "topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, maxSkew: 2}]",
];

#[test]
fn a_merge_patch_gives_what_kustomize_gives() {
    let case = Case::new();
    let widget = case.define("Widget", false);
    let of_pod =
        POD_PATCHES.map(|patch| json!({"spec": {"template": {"spec": documents(patch)[0]}}}).to_string());
    let patches = of_pod.iter().map(|patch| (0, &**patch)).chain([
        (0, "metadata: {finalizers: [example.test/b, example.test/c]}"),
        (1, "spec: {ports: [{port: 81, targetPort: 8081}, {name: c, port: 82}]}"),
        (2, "{secrets: [{name: b}], imagePullSecrets: [{name: b}]}"),
        (2, "$patch: delete"),
        (3, "spec: {containers: [{name: app, image: b}], old: {$patch: replace, c: d}}"),
    ]);

    let originals = documents(&PATCHED.replace("GROUP", &case.group()));
    let (mut objects, mut ours, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (original, patch)) in patches.enumerate() {
        let (name, patch) = (format!("a{index}"), documents(patch).remove(0));
        let named = originals[original].clone().with(json!({"metadata": {"name": name}}));
        // Kustomize wants the patch to name an object too.
        let mut full = patch.clone();
        for path in ["apiVersion", "kind"] {
            full[path] = named[path].clone();
        }
        full["metadata"]["name"] = json!(name);
        ours.push(json!({"target": {"name": name}, "patch": patch.to_string()}));
        theirs.push(json!({"target": {"name": name}, "patch": full.to_string()}));
        objects.push(named);
    }
    let folder = scratch("kustomize");
    let kustomization = json!({"resources": ["objects.yaml"], "patches": theirs});
    std::fs::write(folder.join("objects.yaml"), stream(&objects)).unwrap();
    std::fs::write(folder.join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let reference = case.away.create_namespace(&format!("{}-kustomize", case.name));
    reference.apply(run(tool("kubectl").arg("kustomize").arg(&folder), "").success());

    case.declare("m", &objects, json!({"patches": ours}));
    case.home.until("ManagedManifest/m", |manifest| holds(manifest, "Applied"));
    for kind in ["Deployment", "Service", "ServiceAccount", &widget] {
        let content = |api: &Api| -> Vec<Value> {
            let trim = |mut object: Value| {
                object["metadata"] = json!([object["metadata"]["name"], object["metadata"]["finalizers"]]);
                object
            };
            api.list(kind).into_iter().map(trim).collect()
        };
        let (ours, theirs) = (content(&case.away), content(&reference));
        assert!(!ours.is_empty() && ours.len() == theirs.len(), "{kind}");
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    }
    let containers = case.away.get("Deployment/a0")["spec"]["template"]["spec"]["containers"].take();
    assert_eq!(
        json!([containers[0]["image"], containers[0]["args"][0], containers[1]["name"]]),
        json!(["a:2", "serve", "sidecar"])
    );
}

#[test]
fn a_bad_patch_is_named_and_nothing_is_applied() {
    let case = Case::new();
    case.home.apply(secret("values", &[("token", "hunter2")]));
    let doubling = (0..40).map(|n| json!({"op": "copy", "from": "/data", "path": format!("/data/{n}")}));
    for (target, patch, words) in [
        ("other", json!({}), "its target matches no object"),
        ("a", json!("a: [b"), "line 1: invalid YAML"),
        ("a", json!([{"op": "rename"}]), "a list of JSON Patch operations"),
        ("a", json!([{"op": "remove", "path": "/<< var.token >>"}]), "operation 0 fails on ConfigMap a"),
        (
            "a",
            json!({"metadata": {"name": "<< var.token >>"}}),
            "cannot change an object's type, name or namespace",
        ),
        ("a", doubling.collect(), "larger than the 3 MiB"),
    ] {
        let spec = json!({"patches": [{"target": {"name": target}, "patch": patch}], "variablesFrom": [{"secretRef": {"name": "values"}}]});
        case.declare("m", &[config_map("a", "")], spec);
        case.expect("m", "InvalidManifest", words);
    }
    assert!(case.away.list("ConfigMap").is_empty() && !case.all_output().contains("hunter"));
}
