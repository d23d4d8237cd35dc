//! Each provisioner's Secret works as it is written. Those that need minted tokens are in `clouds`.

use crate::support::*;

/// One Secret a line: its name, its keys with what each holds, and what its target needs to say.
const LAYOUTS: &str = "
cluster-api | value=cert_config |
flux | value.yaml=yaml_config |
cluster-api-eks | value=token_config relative=relative_config token-file=token |
cluster-api-eks-relative | value=stale_config relative=relative_config token-file=token | secretRef: {key: relative}
rancher | value=gateway_config token=token |
crossplane-aws | kubeconfig=token_config endpoint=url clusterCA=ca |
hypershift | kubeconfig=cert_config |
vcluster | config=local_config certificate-authority=ca client-certificate=cert client-key=key token=empty | server: URL
kamaji | admin.conf=cert_config admin.svc=local_config super-admin.conf=stale_config super-admin.svc=local_config |
service-account | token=token ca.crt=ca namespace=word | server: URL
argocd-token | name=word server=url config=argocd_token |
argocd-cert | name=word server=url config=argocd_cert |
linode | kubeconfig=wrapped_config |
scaleway-file | config_file=yaml_config |
scaleway | host=url token=token cluster_ca_certificate=ca64 |
gke | endpoint=bare_host cluster_ca_certificate=ca64 client_certificate=empty client_key=empty access_token=token |
eks | endpoint=url certificate_authority_data=ca64 token=token |
aks-raw | kube_config_raw=both_config |
aks | host=url username=word password=word client_certificate=cert64 client_key=key64 cluster_ca_certificate=ca64 |
aks-password | host=url username=word password=token client_certificate=empty client_key=empty cluster_ca_certificate=ca64 |
ibm-files | config.yml=ibm_config ca-aaa00.pem=ca admin.pem=cert admin-key.pem=key |
ibm | host=url ca_certificate=ca admin_certificate=cert admin_key=key |
ibm-oidc | config=oidc_config |
digitalocean-raw | raw_config=yaml_config |
digitalocean | host=url token=token cluster_ca_certificate=ca64 |
unusual | a=url b=ca c=token | secretRef: {keys: {server: a, ca: b, token: c}}
second-context | value=two_contexts | context: main
windows | value=windows_config |";

fn content(name: &str, url: &str, gateway: &str, identity: &pki::Identity) -> String {
    let (ca, token) = (pki::AUTHORITY.pem(), json!({"token": OPERATOR_TOKEN}));
    let cert = identity.as_user();
    let config = |user: &Value| kubeconfig(url, user).to_string();
    let yaml = || serde_saphyr::to_string(&kubeconfig(url, &token)).unwrap();
    match name {
        "empty" => String::new(),
        "word" => "unrelated".into(),
        "url" => url.into(),
        "bare_host" => url.replace("https://", ""),
        "token" => OPERATOR_TOKEN.into(),
        "ca" => ca,
        "cert" => identity.certificate.clone(),
        "key" => identity.key.clone(),
        "token_config" => config(&token),
        "cert_config" => config(&cert),
        "both_config" => config(&cert.with(token)),
        "stale_config" => config(&json!({"token": "stale"})),
        "relative_config" => config(&json!({"tokenFile": "./token-file"})),
        "oidc_config" => config(&json!({"auth-provider": {"name": "oidc", "config": {"id-token": OPERATOR_TOKEN}}})),
        "local_config" => kubeconfig("https://127.0.0.1:1", &cert).to_string(),
        "gateway_config" => kubeconfig(gateway, &token).to_string(),
        "yaml_config" => yaml(),
        "wrapped_config" => base64(yaml()),
        "windows_config" => format!("\u{feff}{}\r\n", yaml().replace('\n', "\r\n")),
        "two_contexts" => kubeconfig(url, &token).with("current-context: other").to_string(),
        "ibm_config" => {
            let clusters = json!({"clusters": [{"name": "main", "cluster": {"server": url, "certificate-authority": "ca-aaa00.pem"}}]});
            kubeconfig(url, &json!({"client-certificate": "admin.pem", "client-key": "admin-key.pem"})).with(clusters).to_string()
        }
        "argocd_token" => json!({"bearerToken": OPERATOR_TOKEN, "tlsClientConfig": {"insecure": false, "caData": base64(ca)}}).to_string(),
        "argocd_cert" => {
            let tls = json!({
                "serverName": "kubernetes.test",
                "caData": base64(ca),
                "certData": base64(&identity.certificate),
                "keyData": base64(&identity.key),
            });
            json!({"tlsClientConfig": tls}).to_string()
        }
        _ => base64(content(name.strip_suffix("64").unwrap(), url, gateway, identity)),
    }
}

#[test]
fn every_layout_connects_and_delivers() {
    let (case, gateway, identity) = (Case::bare(), Gateway::new(&AWAY), pki::AUTHORITY.client());
    let url = case.proxy.url();
    for layout in LAYOUTS.trim().lines() {
        let [name, keys, spec] = layout.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{layout}")
        };
        let keys = keys.split(' ').map(|pair| pair.split_once('=').unwrap());
        let values: Vec<_> =
            keys.map(|(key, held)| (key, content(held, &url, &gateway.url(), &identity))).collect();
        let values: Vec<_> = values.iter().map(|(key, value)| (*key, value.as_str())).collect();
        case.register(name, &values, spec.replace("URL", &url));
        case.deliver_through(name);
    }
}

#[test]
fn empty_or_partial_credentials_cause_no_connection_attempt() {
    let (case, identity) = (Case::bare(), pki::AUTHORITY.client());
    let (url, ca) = (&*case.proxy.url(), &*pki::AUTHORITY.pem());
    let no_user = &*kubeconfig(url, &json!({})).to_string();
    for (name, values, spec) in [
        ("empty", &[][..], ""),
        ("blank", &[("host", ""), ("token", "\n"), ("cluster_ca_certificate", "")], ""),
        ("no-server", &[("token", OPERATOR_TOKEN), ("ca.crt", ca)], ""),
        ("no-token", &[("host", url), ("ca.crt", ca), ("token", "")], ""),
        (
            "no-key",
            &[("host", url), ("token", OPERATOR_TOKEN), ("client_certificate", &identity.certificate)],
            "",
        ),
        ("no-user", &[("kubeconfig", no_user)], ""),
        ("no-bootstrap", &[("kubeconfig", no_user)], "auth: {serviceAccount: {clusterRole: view}}"),
        (
            "no-cloud-keys",
            &[("kubeconfig", no_user)],
            "auth: {aws: {clusterName: a, secretRef: {name: blank}}}",
        ),
        (
            "argocd-in-cluster",
            &[("server", url), ("config", r#"{"tlsClientConfig": {"insecure": false}}"#)],
            "",
        ),
    ] {
        case.register(name, values, spec);
        case.expect_target(name, "CredentialsIncomplete", "");
    }
    assert_eq!(case.proxy.connections(), 0);
}
