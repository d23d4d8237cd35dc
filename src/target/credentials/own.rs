//! The kubeconfig of the user who runs a command. It is trusted, so its files are read and its plugin is run.

use std::{
    io::{ErrorKind, IsTerminal},
    process::Stdio,
};

use kube::{
    Config,
    config::{AuthInfo, ExecConfig, ExecInteractiveMode},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::process::Command;

use super::{
    ConnectionSettings, Login, NO_CREDENTIAL, address,
    input::Fields,
    static_login,
    text::{document, incomplete, invalid, not_allowed},
};
use crate::{
    api::{Blocker, Reason},
    target::auth::local::LocalCluster,
    text::SecretText,
};

/// The error has the reason `CredentialsNotAllowed` if waiting cannot help.
pub async fn settings(config: &Config) -> Result<ConnectionSettings, Blocker> {
    let mut address = LocalCluster::address_of(config);
    address.server = address::server_url(&address.server)?;
    if config.proxy_url.is_some() && address.proxy.is_none() {
        return Err(not_allowed("the proxy is not an http, https or socks5 URL"));
    }
    let user = &config.auth_info;
    // Ignoring it would sign in with more rights than were meant.
    if user.impersonate.is_some() || user.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
    {
        return Err(not_allowed("it asks for impersonation, which whenready does not support"));
    }
    let login = match (static_login(&written(user)?)?, &user.exec) {
        (Login::Missing, Some(plugin)) => static_login(&run(plugin).await?)?,
        (login, _) => login,
    };
    if login == Login::Missing {
        return Err(incomplete(NO_CREDENTIAL));
    }
    Ok(ConnectionSettings { address, login })
}

fn written(user: &AuthInfo) -> Result<Fields, Blocker> {
    let secret = |text: &Option<SecretString>| SecretText::new(text.as_ref()?.expose_secret());
    let file = |path: &Option<String>| {
        let Some(path) = path.as_ref().filter(|path| !path.is_empty()) else { return Ok(None) };
        let bytes =
            std::fs::read(path).map_err(|error| incomplete(format!("cannot read {path}: {error}")))?;
        Ok::<_, Blocker>(SecretText::of_bytes(&bytes))
    };
    let id_token =
        user.auth_provider.as_ref().and_then(|provider| SecretText::new(provider.config.get("id-token")?));
    let certificate = user.client_certificate_data.as_deref().and_then(SecretText::new);
    Ok(Fields {
        token: file(&user.token_file)?.or(secret(&user.token)).or(id_token),
        client_cert: certificate.map_or_else(|| file(&user.client_certificate), |data| Ok(Some(data)))?,
        client_key: secret(&user.client_key_data)
            .map_or_else(|| file(&user.client_key), |data| Ok(Some(data)))?,
        ..Fields::default()
    })
}

/// kube runs plugins too, but only for its own client.
async fn run(plugin: &ExecConfig) -> Result<Fields, Blocker> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let is_interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let spec = json!({"interactive": is_interactive, "cluster": plugin.cluster});
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let output = async { child?.wait_with_output().await }.await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            let hint = plugin.install_hint.as_deref().unwrap_or("install it");
            not_allowed(format!("its credential plugin {program} was not found; {hint}"))
        }
        _ => not_allowed(format!("cannot run its credential plugin {program}: {error}")),
    })?;
    if !output.status.success() {
        let message = format!("its credential plugin {program} has failed with {}", output.status);
        return Err(Blocker::new(Reason::Unauthorized, message));
    }
    let answer = document(&output.stdout)
        .map_err(|_| invalid(format!("its credential plugin {program} did not print an ExecCredential")))?;
    let field = |name| SecretText::of_json(&answer["status"][name]);
    Ok(Fields {
        token: field("token"),
        client_cert: field("clientCertificateData"),
        client_key: field("clientKeyData"),
        ..Fields::default()
    })
}
