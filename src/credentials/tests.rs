use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    json!({
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    })
    .to_string()
}

fn read_keys(values: &[(&str, &str)]) -> Result<Settings, Blocker> {
    read(&ClusterTargetSpec::default(), &SourceData::of(values), &Policy::default())
}

fn reason(cluster: &Value, user: &Value) -> Option<Reason> {
    read_keys(&[("value", &kubeconfig(cluster, user))]).err().map(|blocker| blocker.reason)
}

#[test]
fn a_token_loses_its_trailing_newline_and_a_bare_host_gets_https() {
    let config = kubeconfig(&json!({"server": "example.test:6443/"}), &json!({"token": "abc\n"}));
    let settings = read_keys(&[("value", &config), ("other", "x")]).unwrap();
    assert_eq!(settings.bearer.unwrap(), "Bearer abc");
    assert_eq!(settings.server, "https://example.test:6443");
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
fn two_kubeconfigs_are_both_named() {
    let config = kubeconfig(&json!({"server": "a.test"}), &json!({"token": "t"}));
    let message = read_keys(&[("one", &config), ("two", &config)]).err().unwrap().message;
    assert!(message.contains("the keys one, two each hold a kubeconfig"), "{message}");
}

proptest! {
    #[test]
    fn no_value_panics_or_comes_back_in_a_message(
        field in prop::sample::select(vec![
            "server", "tls-server-name", "certificate-authority-data", "token", "client-key-data", "exec", "tokenFile",
        ]),
        noise in "\\PC{0,6}|[\n\r\0:/@]{0,3}",
    ) {
        let mut fields = json!({"server": "a.test", "token": "t"});
        fields[field] = json!(format!("{noise}hunter2{noise}"));
        let config = kubeconfig(&fields, &fields);
        for text in [&config, &config[..config.len() - 3], &format!("{noise}hunter2")] {
            if let Err(blocker) = read_keys(&[("value", text)]) {
                prop_assert!(!blocker.message.contains("hunter2"), "{}", blocker.message);
            }
        }
    }
}
