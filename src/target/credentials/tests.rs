use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{policy::Policy, *};
use crate::{
    api::{ClusterTargetSpec, CredentialsRef, Reason},
    source::SourceData,
    text::SecretText,
};

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    json!({
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    })
    .to_string()
}

fn read_for(spec: &str, namespace: &str, values: &[(&str, &str)]) -> Result<ConnectionSettings, Blocker> {
    let spec = format!("{{secretRef: {{name: s}}, {spec}}}");
    let spec: ClusterTargetSpec = serde_json::from_value(text::document(spec.as_bytes()).unwrap()).unwrap();
    let reference = spec.secret_ref.as_ref().unwrap();
    let (secret, policy) = (
        &SourceData::of(values),
        &Policy { cloud_identity_namespaces: vec!["granted".into()], ..Policy::default() },
    );
    read(&Input { spec: &spec, namespace, reference, secret, cloud_secret: Some(secret), policy })
}

fn read_keys(values: &[(&str, &str)]) -> Result<ConnectionSettings, Blocker> {
    read_for("", "granted", values)
}

fn refusal(spec: &str, values: &[(&str, &str)]) -> String {
    let blocker = read_for(spec, "other", values).err().unwrap();
    format!("{}: {}", blocker.reason, blocker.message)
}

fn with_exec(command_line: &str) -> String {
    let mut words = command_line.split(' ');
    let exec = json!({"command": words.next(), "args": words.collect::<Vec<_>>()});
    kubeconfig(&json!({"server": "a.gr7.ap-south-1.eks.amazonaws.com"}), &json!({"exec": exec}))
}

fn cloud(spec: &str, values: &[(&str, &str)]) -> Arc<Cloud> {
    let Login::Cloud(cloud) = read_for(spec, "granted", values).unwrap().login else { panic!("no cloud") };
    cloud
}

fn reason(cluster: &Value, user: &Value) -> Option<Reason> {
    read_keys(&[("value", &kubeconfig(cluster, user))]).err().map(|blocker| blocker.reason)
}

#[test]
fn a_token_loses_its_trailing_newline_and_a_bare_host_gets_https() {
    let config = kubeconfig(&json!({"server": "example.test:6443/"}), &json!({"token": "abc\n"}));
    let settings = read_keys(&[("value", &config), ("other", "x")]).unwrap();
    assert!(settings.login == Login::Static { bearer: bearer("abc"), identity: None });
    assert_eq!(settings.address.server, "https://example.test:6443");
}

#[test]
fn nothing_that_acts_on_the_operators_machine_is_allowed() {
    let (server, token) = (json!({"server": "https://a.test"}), json!({"token": "t"}));
    for user in [
        json!({"exec": {"command": "sh"}}),
        json!({"auth-provider": {"config": {"cmd-path": "sh"}}}),
        json!({"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"}),
        json!({"client-certificate": "/a", "client-key": "/b"}),
        json!({"token": "t", "as": "root"}),
    ] {
        assert_eq!(reason(&server, &user), Some(Reason::CredentialsNotAllowed), "{user}");
    }
    for cluster in [
        json!({"server": "http://a.test"}),
        json!({"server": "https://user:password@a.test"}),
        json!({"server": "https://a.test", "certificate-authority": "/etc/ca.crt"}),
        json!({"server": "https://a.test", "insecure-skip-tls-verify": true}),
    ] {
        assert_eq!(reason(&cluster, &token), Some(Reason::CredentialsNotAllowed), "{cluster}");
    }
}

#[test]
fn empty_credentials_fall_back_to_nothing() {
    let incomplete = Some(Reason::CredentialsIncomplete);
    assert_eq!(reason(&json!({"server": ""}), &json!({"token": "t"})), incomplete);
    assert_eq!(reason(&json!({"server": "https://:443"}), &json!({"token": "t"})), incomplete);
    assert_eq!(reason(&json!({"server": "https://a.test"}), &json!({"token": " "})), incomplete);
    assert_eq!(read_keys(&[("value", "\n")]).err().map(|b| b.reason), incomplete);
    assert_eq!(
        reason(&json!({"server": "a.test:99999"}), &json!({"token": "t"})),
        Some(Reason::CredentialsInvalid)
    );
}

#[test]
fn what_is_ambiguous_gets_a_message_that_names_the_candidates() {
    let config = |token| kubeconfig(&json!({"server": "a.test"}), &json!({"token": token}));
    let two_contexts = config("t").replace(r#""contexts":["#, r#""contexts":[{"name":"y"},"#);
    for (values, expected) in [
        (
            &[("one", &*config("1")), ("two", &config("2"))][..],
            "the keys one, two each hold a kubeconfig; choose one",
        ),
        (
            &[("host", "a"), ("server", "b"), ("token", "t")],
            "the keys host, server have different values; choose one with secretRef.keys.server",
        ),
        (&[("value", &two_contexts)], "one of the kubeconfig's contexts: y, x"),
        (&[("address", "a"), ("jwt", "t")], "among the keys address, jwt; set secretRef.keys"),
        (&[("value", "clusters: ["), ("token", "t")], "key value: line 1: invalid YAML"),
    ] {
        let message = refusal("", values);
        assert!(message.starts_with("CredentialsInvalid") && message.contains(expected), "{message}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_settings() {
    let clean = "clusters: [{name: c, cluster: {server: a.test}}]\nusers:\n- {name: u, user: {token: t}}\n\
        contexts: [{name: x, context: {cluster: c, user: u}}]\n";
    let wrapped = STANDARD.encode(clean);
    let expected = read_keys(&[("value", clean)]).unwrap();
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n\n---\n{clean}\n \n"),
        format!("\u{feff} {}\r\n{}\r\n", &wrapped[..64], &wrapped[64..]),
    ] {
        assert!(read_keys(&[("any", &variant)]).unwrap() == expected, "{variant}");
    }
    assert!(
        read_keys(&[("Host", "\u{feff}a.test\r\n"), ("access-token", " t\n"), ("client_key", "")]).unwrap()
            == expected
    );
}

#[test]
fn each_known_stanza_fills_in_its_block_and_the_block_wins() {
    for (command_line, block, expected) in [
        ("aws --region eu-west-1 eks get-token --cluster-name n --output json", "", "n eu-west-1 "),
        ("/usr/bin/aws eks get-token --cluster-name=n --role a", "", "n ap-south-1 a"),
        (
            "aws eks get-token --cluster-name n --role-arn a",
            "clusterName: m, roleARN: b, region: us-west-2",
            "m us-west-2 b",
        ),
        ("aws-iam-authenticator token -i n -r a", "", "n ap-south-1 a"),
        ("argocd-k8s-auth aws --cluster-name n --role-arn a", "", "n ap-south-1 a"),
    ] {
        let Cloud::Aws(aws) =
            &*cloud(&format!("auth: {{aws: {{{block}}}}}"), &[("value", &with_exec(command_line))])
        else {
            panic!()
        };
        assert_eq!(
            [aws.cluster.expose(), &aws.region, aws.role.as_ref().map_or("", SecretText::expose)].join(" "),
            expected
        );
    }
    for command_line in ["gke-gcloud-auth-plugin", "argocd-k8s-auth gcp"] {
        assert!(*cloud("auth: {gcp: {}}", &[("value", &with_exec(command_line))]) == Cloud::Gcp(None));
    }
    let kubelogin = format!(
        "kubelogin get-token --server-id {} --client-id c --tenant-id t --login spn",
        cloud::AKS_SERVER_ID
    );
    for (command_line, tenant) in [(&*kubelogin, "t"), ("argocd-k8s-auth azure", "")] {
        let Cloud::Azure(azure) = &*cloud("auth: {azure: {}}", &[("value", &with_exec(command_line))]) else {
            panic!()
        };
        assert!(azure.tenant == SecretText::new(tenant));
    }
}

#[test]
fn no_secret_and_no_ungranted_namespace_gets_the_operators_own_identity() {
    let aws = with_exec("aws eks get-token --cluster-name n");
    assert_eq!(read_keys(&[("value", &aws)]).err().unwrap().reason, Reason::CredentialsNotAllowed);
    for (spec, config, expected) in [
        (
            "",
            &aws,
            "CredentialsNotAllowed: Secret s: its exec section needs a credential plugin, which whenready does not run; to have whenready get these tokens itself, set spec.auth to {aws:",
        ),
        ("auth: {gcp: {secretRef: {name: s}}}", &aws, "CredentialsNotAllowed: Secret s: its exec section"),
        ("auth: {aws: {}}", &aws, "CredentialsNotAllowed: spec.auth has no secretRef"),
        (
            "auth: {aws: {secretRef: {name: s}}}",
            &aws,
            "CredentialsIncomplete: spec.auth, with Secret s: AWS_ACCESS_KEY_ID",
        ),
        (
            "auth: {aws: {secretRef: {name: s}}}",
            &with_exec("sh -c aws"),
            "CredentialsNotAllowed: Secret s: its exec command is unknown",
        ),
        (
            "auth: {gcp: {secretRef: {name: s}}}",
            &with_exec("gke-gcloud-auth-plugin"),
            "CredentialsIncomplete",
        ),
        (
            "auth: {azure: {tenantID: t, clientID: c, secretRef: {name: s}}}",
            &with_exec("kubelogin get-token"),
            "CredentialsIncomplete",
        ),
    ] {
        let message = refusal(spec, &[("value", config)]);
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn nothing_in_a_secret_can_redirect_a_token_or_widen_it() {
    let values = |config| [("value", config), ("key.json", r#"{"type": "external_account"}"#)];
    for (cloud, command_line, expected) in &[
        (
            "aws",
            "aws eks get-token --cluster-name n --region evil.test/-a-1",
            "the AWS region must look like",
        ),
        ("azure", "kubelogin get-token --tenant-id ../other", "the Azure tenant must be"),
        (
            "azure",
            "kubelogin get-token --environment https://evil.test",
            "--environment in the kubeconfig's exec section must be",
        ),
        (
            "azure",
            "kubelogin get-token --server-id https://management.azure.test",
            "is not the AKS server ID",
        ),
        ("gcp", "gke-gcloud-auth-plugin", "only a JSON key of type service_account"),
    ]
    .map(|(cloud, command_line, expected)| (cloud, with_exec(command_line), expected))
    {
        let message =
            refusal(&format!("auth: {{{cloud}: {{secretRef: {{name: s}}}}}}"), &values(command_line));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_stanza_may_name_a_sovereign_azure_cloud() {
    for (name, authority) in
        [("AzurePublicCloud", None), ("AzureChinaCloud", Some("https://login.chinacloudapi.cn"))]
    {
        let kubeconfig = with_exec(&format!("kubelogin get-token --environment {name}"));
        let Cloud::Azure(azure) = &*cloud("auth: {azure: {}}", &[("value", &kubeconfig)]) else { panic!() };
        assert_eq!(azure.sovereign_authority, authority);
    }
}

#[test]
fn an_aws_credentials_file_gives_its_default_profile() {
    let file =
        "[other]\naws_access_key_id = no\n[default]\r\naws_access_key_id = id\naws_secret_access_key=a=b\n";
    let Cloud::Aws(aws) = &*cloud(
        "auth: {aws: {clusterName: a, secretRef: {name: s}}}",
        &[("host", "a"), ("credentials", file)],
    ) else {
        panic!()
    };
    assert_eq!(aws.keys.as_ref().map(|keys| [keys.id.expose(), keys.secret.expose()]), Some(["id", "a=b"]));
}

proptest! {
    #[test]
    fn no_value_panics_or_comes_back_in_a_message(
        field in prop::sample::select(vec![
            "server", "tls-server-name", "certificate-authority-data", "token", "client-key-data", "exec", "tokenFile",
            "proxy-url", "auth-provider", "password", "client_secret", "tenant_id", "credentials", "private_key",
        ]),
        auth in prop::sample::select(vec!["", "aws", "gcp", "azure"]),
        noise in "\\PC{0,6}|[\n\r\0:/@=\\[{&*\"-]{0,3}",
    ) {
        let planted = format!("{noise}hunter2{noise}");
        let mut fields = json!({"server": "a.test", "token": "t", "type": "service_account", "client_email": "a"});
        fields[field] = json!(planted);
        let (config, flat) = (kubeconfig(&fields, &fields), fields.to_string());
        let exec = with_exec(&format!("aws eks get-token --cluster-name {planted} --region {planted}"));
        let spec = if auth.is_empty() { String::new() } else { format!("auth: {{{auth}: {{secretRef: {{name: s}}}}}}") };
        for text in [&config, &config[..config.len() - 3], &STANDARD.encode(&config), &planted, &flat, &exec] {
            for key in ["value", "config", "unknown", field] {
                for values in [&[(key, text)][..], &[("server", "a.test"), ("token", "t"), (key, text)]] {
                    if let Err(blocker) = read_for(&spec, "granted", values) {
                        prop_assert!(!blocker.message.contains("hunter2"), "{}", blocker.message);
                    }
                }
            }
        }
    }

    #[test]
    fn no_bytes_panic(bytes in prop::collection::vec(any::<u8>(), 0..64), key in "value|ca|token|server|config") {
        let (spec, secret) = (&ClusterTargetSpec::default(), &SourceData::of(&[(&key, bytes)]));
        let input = Input { reference: &CredentialsRef::default(), spec, namespace: "", secret, cloud_secret: None, policy: &Policy::default() };
        prop_assert!(read(&input).is_err());
    }
}
