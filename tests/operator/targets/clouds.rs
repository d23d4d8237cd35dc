//! Minted tokens for EKS, GKE and AKS, against the stand-ins.

use crate::support::{stand_ins::*, *};

/// Every token service is a stand-in. With `granted`, the namespace may use the operator's own identity.
fn case(granted: bool, variables: &[(&str, &str)]) -> Case {
    let (url, proof) = (CLOUD.port.url("http"), scratch("proof").join("token"));
    std::fs::write(&proof, OWN_PROOF).unwrap();
    Case::custom(&CLOUD.server, |command, namespace| {
        command.env("WHENREADY_CLOUD_IDENTITY_NAMESPACES", if granted { namespace } else { "another" });
        command.envs(
            [
                ("AWS_ENDPOINT_URL_STS", "sts"),
                ("GCP_TOKEN_URL", "google"),
                ("AZURE_AUTHORITY_HOST", "entra/"),
            ]
            .map(|(name, path)| (name, format!("{url}/{path}"))),
        );
        command.env("GCE_METADATA_HOST", url.replace("http://", ""));
        command.envs(variables.iter().map(|(name, value)| {
            (name, value.replace("PROOF", proof.to_str().unwrap()).replace("URL", &url))
        }));
    })
}

const OWN_IDENTITY: [(&str, &str); 5] = [
    ("AWS_ROLE_ARN", ROLE),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "PROOF"),
    ("AZURE_FEDERATED_TOKEN_FILE", "PROOF"),
    ("AZURE_TENANT_ID", "tenant-1"),
    ("AZURE_CLIENT_ID", "workload"),
];

/// Stores cloud credentials for `holder`, and returns the `auth` that uses them.
fn cloud_secret(case: &Case, cloud: &str, holder: &str) -> Value {
    let (name, password) = (format!("{holder}-keys"), format!("secret-{holder}"));
    let key = json!({
        "type": "service_account",
        "client_email": holder,
        "private_key": *GOOGLE_KEY,
        "token_uri": "https://127.0.0.1:1",
    });
    case.home.apply(match cloud {
        "aws" => secret(&name, &[("AWS_ACCESS_KEY_ID", holder), ("AWS_SECRET_ACCESS_KEY", &password)]),
        "gcp" => secret(&name, &[("key.json", &base64(key.to_string()))]),
        _ => secret(&name, &[("client_id", holder), ("client_secret", &password), ("tenant_id", "tenant-1")]),
    });
    let block =
        if cloud == "aws" { json!({"clusterName": "prod", "region": "eu-west-1"}) } else { json!({}) };
    json!({"auth": {cloud: block.with(json!({"secretRef": {"name": name}}))}})
}

fn register_with_user(case: &Case, name: &str, user: &Value, spec: impl std::fmt::Display) {
    case.register(name, &[("kubeconfig", &kubeconfig(&case.proxy.url(), user).to_string())], spec);
}

fn exec(command_line: &str) -> Value {
    let mut words = command_line.split(' ');
    json!({"command": words.next(), "args": words.collect::<Vec<_>>()})
}

#[test]
fn each_cloud_cleans_up_after_the_bootstrap_token_is_revoked_and_the_operator_restarts() {
    let (mut case, clouds) = (case(false, &[]), ["aws", "gcp", "azure"]);
    let (bootstrap, _) = LEDGER.lock().issue("cloud-bootstrap");
    for cloud in clouds {
        register_with_user(
            &case,
            cloud,
            &json!({"token": bootstrap}),
            cloud_secret(&case, cloud, &format!("{cloud}-restart")),
        );
        case.deliver_through(cloud);
    }
    revoke("cloud-bootstrap");
    case.operator.restart();
    clouds.iter().for_each(|cloud| case.home.delete(&format!("ManagedManifest/{cloud}")));
    clouds.iter().for_each(|cloud| case.home.until_gone(&format!("ManagedManifest/{cloud}")));
    assert!(case.away.list("ConfigMap").is_empty());
}

#[test]
fn a_token_is_renewed_before_it_expires_and_after_a_refusal_without_a_failed_apply() {
    let case = case(false, &[]);
    let holders =
        [("aws", "aws-refused"), ("gcp", "gcp-refused"), ("azure", "azure-refused"), ("azure", "brief")];
    for (cloud, holder) in holders {
        register_with_user(&case, holder, &json!({}), cloud_secret(&case, cloud, holder));
        case.deliver_through(holder);
    }
    let changes = case.home.watch("ClusterTarget");
    std::thread::scope(|threads| {
        holders[..3].iter().for_each(|(_, holder)| _ = threads.spawn(|| revoke(holder)));
    });
    until("the brief token was renewed", || require(LEDGER.lock().held_by("brief").len() > 1, "it was not"));
    for (_, holder) in holders {
        case.deliver(holder, &[config_map(holder, "2")], json!({"targetRef": {"name": holder}}));
    }
    assert!(changes.try_iter().all(|(_, change)| holds(&change["object"], "Ready")));
    assert_eq!(LEDGER.lock().held_by("gcp-refused").len(), 2);
}

#[test]
fn every_known_exec_stanza_lends_its_arguments() {
    let case = case(false, &[]);
    let kubelogin = format!(
        "kubelogin get-token --server-id {AKS_SERVER} --client-id stanza --tenant-id tenant-1 --login spn"
    );
    cloud_secret(&case, "aws", "aws-stanza");
    cloud_secret(&case, "gcp", "gcp-stanza");
    case.home.apply(secret("azure-stanza-keys", &[("AZURE_CLIENT_SECRET", "secret-stanza")]));
    for (name, cloud, command_line, block) in [
        (
            "aws",
            "aws",
            &*format!("aws --region eu-west-1 eks get-token --cluster-name prod --role {ROLE}"),
            "externalID: external",
        ),
        (
            "authenticator",
            "aws",
            &format!("aws-iam-authenticator token -i prod -r {ROLE}"),
            "region: eu-west-1",
        ),
        ("gke", "gcp", "gke-gcloud-auth-plugin", ""),
        ("kubelogin", "azure", &kubelogin, ""),
        ("argocd-aws", "aws", "argocd-k8s-auth aws --cluster-name prod", "region: eu-west-1"),
        ("argocd-gcp", "gcp", "argocd-k8s-auth gcp", ""),
        ("argocd-azure", "azure", "argocd-k8s-auth azure", ""),
        ("argocd-native", "aws", "", "region: eu-west-1"),
    ] {
        let auth = json!({"auth": {cloud: json!({"secretRef": {"name": format!("{cloud}-stanza-keys")}}).with(block)}});
        if name.starts_with("argocd") {
            let provider =
                exec(command_line).with("env: {AZURE_CLIENT_ID: stanza, AZURE_TENANT_ID: tenant-1}");
            let native = json!({"awsAuthConfig": {"clusterName": "prod", "roleARN": ROLE}});
            let config =
                if command_line.is_empty() { native } else { json!({"execProviderConfig": provider}) };
            let config = config.with(json!({"tlsClientConfig": {"caData": base64(pki::AUTHORITY.pem())}}));
            case.register(name, &[("server", &case.proxy.url()), ("config", &config.to_string())], auth);
        } else {
            register_with_user(&case, name, &json!({"exec": exec(command_line)}), auth);
        }
        case.deliver_through(name);
    }
    assert!(!LEDGER.lock().held_by("aws-stanza-temporary").is_empty());
}

const OWN_BLOCKS: [(&str, &str, &str); 3] = [
    ("aws", "auth: {aws: {clusterName: prod, region: eu-west-1}}", "aws eks get-token --cluster-name prod"),
    ("gcp", "auth: {gcp: {}}", "gke-gcloud-auth-plugin"),
    ("azure", "auth: {azure: {}}", "kubelogin get-token --login workloadidentity"),
];

#[test]
fn the_operators_own_identity_goes_only_where_a_granted_target_asks_for_it() {
    let operator_identity_uses = || {
        LEDGER
            .lock()
            .requests
            .iter()
            .filter(|request| request.contains(OWN_PROOF) || request.contains("/computeMetadata"))
            .count()
    };
    let (refused, granted) = (case(false, &OWN_IDENTITY), case(true, &OWN_IDENTITY));
    for (name, block, command_line) in OWN_BLOCKS {
        register_with_user(&refused, name, &json!({}), block);
        refused.expect_target(name, "CredentialsNotAllowed", "--cloud-identity-namespaces");
        register_with_user(&granted, name, &json!({"exec": exec(command_line)}), "");
        granted.expect_target(name, "CredentialsNotAllowed", &format!("set spec.auth to {{{name}:"));
        let (dangling, block) = (format!("{name}-dangling"), json!({"secretRef": {"name": "missing"}}));
        granted.register(&dangling, &[("host", &granted.proxy.url())], json!({"auth": {name: block}}));
        granted.expect_target(&dangling, "SecretNotFound", "missing");
    }
    assert_eq!(
        (operator_identity_uses(), refused.proxy.connections(), granted.proxy.connections()),
        (0, 0, 0)
    );

    for (name, block, _) in OWN_BLOCKS {
        register_with_user(&granted, name, &json!({}), block);
        granted.deliver_through(name);
    }
    assert!(operator_identity_uses() >= 3 && !granted.all_output().contains(OWN_PROOF));
}

#[test]
fn eks_pod_identity_works_too() {
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "URL/pod-identity"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "PROOF"),
    ];
    let case = case(true, &variables);
    register_with_user(&case, "prod", &json!({}), OWN_BLOCKS[0].1);
    case.deliver_through("prod");
}

#[test]
fn a_token_services_refusal_is_named_and_not_quoted() {
    let case = case(false, &[]);
    case.home.apply(secret("keys", &[("client_secret", "hunter2")]));
    register_with_user(
        &case,
        "prod",
        &json!({}),
        "auth: {azure: {tenantID: tenant-1, clientID: a, secretRef: {name: keys}}}",
    );
    case.expect_target("prod", "Unauthorized", "Entra refuses the credentials: invalid_client");
    assert!(!case.all_output().contains("hunter2") && case.proxy.connections() == 0);
    case.home.apply(secret("keys", &[("client_secret", "secret-a")]));
    case.expect_target("prod", "Connected", "");
}

#[test]
fn the_public_client_in_an_aks_kubeconfig_is_not_taken_for_the_operators_own() {
    let case = case(false, &[]);
    let stanza = exec("kubelogin get-token --login devicecode --client-id public --tenant-id tenant-1");
    case.home.apply(secret("keys", &[("client_secret", "secret-public")]));
    register_with_user(&case, "prod", &json!({"exec": stanza}), "auth: {azure: {secretRef: {name: keys}}}");
    case.expect_target("prod", "CredentialsIncomplete", "azure.clientID is missing");
}

#[test]
fn a_token_service_is_reached_through_https_proxy() {
    let (proxy, entra) = (Port::reserve(), Port::reserve());
    let openings = crate::targets::tls::forward_proxy(&proxy);
    let case = case(
        false,
        &[
            ("HTTPS_PROXY", &format!("http://user:hunter2@127.0.0.1:{}", proxy.number)),
            ("NO_PROXY", "127.0.0.1"),
            ("AZURE_AUTHORITY_HOST", &format!("https://localhost:{}", entra.number)),
        ],
    );
    register_with_user(&case, "prod", &json!({}), cloud_secret(&case, "azure", "proxied"));
    let opening = until("the proxy is asked", || openings.try_recv().map_err(|error| error.to_string()));
    assert!(opening.starts_with(&format!("CONNECT localhost:{}", entra.number)), "{opening}");
    assert!(opening.contains(&base64("user:hunter2")) && !case.all_output().contains("hunter2"));
}
