//! The kubeconfig is the user's own.

use std::process::Stdio;

use crate::support::{apply::*, *};

#[test]
fn it_may_be_wrapped_in_base64_saved_on_windows_or_piped() {
    let site = Site::new();
    let plain = format!("{:#}", kubeconfig(&AWAY.url(), &json!({"token": OPERATOR_TOKEN})));
    let utf16: Vec<_> = format!("\u{feff}{}", plain.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (number, content) in
        [plain.clone().into_bytes(), (base64(&plain) + "\n").into_bytes(), utf16].iter().enumerate()
    {
        for (way, path) in [("pipe", "-".into()), ("file", file("config", content))] {
            let value = format!("{way} {number}");
            let mut command = site.command("apply", &[site.manifest("m", &[config_map("main", &value)], "")]);
            run(command.env_remove("KUBECONFIG").arg("--kubeconfig").arg(path), content).success();
            assert_eq!(site.value("main"), value);
        }
    }
}

#[test]
fn a_pipe_that_stays_open_does_not_outlast_the_timeout() {
    let mut command =
        standalone("apply --kubeconfig - --timeout 1s", &[manifest("m", "a", &[config_map("a", "")])]);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let status = until("it has ended", || child.try_wait().unwrap().ok_or_else(String::new));
    let printed = std::io::read_to_string(child.stderr.take().unwrap()).unwrap();
    assert!(
        status.code() == Some(1) && printed.contains("timed out while reading the kubeconfig"),
        "{printed}"
    );
}

#[test]
fn without_a_usable_one_no_other_address_is_tried() {
    let site = Site::new();
    let files = [site.manifest("m", &[config_map("main", "")], "")];
    fails(&run(&mut standalone("apply", &files), ""), "there is no kubeconfig");
    let of = |server: &str, user: Value| kubeconfig(server, &user).to_string();
    for (content, words) in [
        (String::new(), "it is empty"),
        ("token: [hunter2".to_owned(), "line 1"),
        ("hunter2".to_owned(), "it is not a kubeconfig"),
        ("{apiVersion: v1, kind: Config}".to_owned(), "no current context"),
        (of("", json!({"token": "hunter2"})), "no usable server address"),
        (of(&AWAY.url(), json!({})), "no token and no client certificate"),
        (of(&AWAY.url(), json!({"token": "hunter2", "as": "nobody"})), "impersonation"),
        (
            of(&AWAY.url(), json!({"exec": {"command": "absent", "installHint": "ask Ops"}})),
            "absent was not found; ask Ops",
        ),
    ] {
        let output = run(&mut site.command("apply --kubeconfig -", &files), content);
        fails(&output, words);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
    assert!(site.names("ConfigMap").is_empty());
}

#[test]
fn its_plugin_runs_again_when_the_credential_is_refused_and_its_paths_are_relative_to_it() {
    let site = Site::new();
    site.api.apply(object("v1", "ServiceAccount", "user"));
    let binding = "{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: user}]}";
    site.api.apply(object("rbac.authorization.k8s.io/v1", "RoleBinding", "user").with(binding));
    let answer = |status: Value| json!({"kind": "ExecCredential", "status": status}).to_string();
    let plugin = file("plugin", "echo \"$1 $WORD\" >>\"$0.runs\"\n/bin/cat \"$0.answer\"\n");
    let beside = |name: &str, content: String| std::fs::write(plugin.with_file_name(name), content).unwrap();
    beside("plugin.answer", answer(json!({"token": "expired"})));
    let exec = json!({"command": "/bin/sh", "args": [plugin, "a"], "env": [{"name": "WORD", "value": "b"}]});
    let mut config = kubeconfig(&AWAY.url(), &json!({"exec": exec}));
    config["clusters"][0]["cluster"] = json!({"server": AWAY.url(), "certificate-authority": "ca.crt"});
    beside("ca.crt", pki::AUTHORITY.pem());
    beside("config", config.to_string());

    let files = [site.manifest("m", &[config_map("main", "1")], "")];
    let mut running =
        Running::start(site.command("apply", &files).env("KUBECONFIG", plugin.with_file_name("config")));
    running.until_printed("the server rejects the token");
    beside("plugin.answer", answer(json!({"token": site.api.token("user")})));
    running.ends_with(0);
    assert!(std::fs::read_to_string(plugin.with_file_name("plugin.runs")).unwrap().starts_with("a b\na b\n"));

    let mut restricted = standalone("apply", &files);
    Running::start(restricted.env("KUBECONFIG", plugin.with_file_name("config")))
        .until_printed("--record-namespace");

    let identity = pki::AUTHORITY.client();
    beside(
        "plugin.answer",
        answer(json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key})),
    );
    run(site.command("delete", &files).env("KUBECONFIG", plugin.with_file_name("config")), "").success();
    assert!(site.names("ConfigMap").is_empty());
}
