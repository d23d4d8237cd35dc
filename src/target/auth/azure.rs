//! AKS tokens: Entra access tokens for the AKS server application.

use super::service::{Environment, Minted, access_token, form, no_identity, post_form};
use crate::{
    api::Blocker,
    target::credentials::cloud::{AKS_SERVER_ID, AzureSettings, is_tenant},
};

pub async fn mint(azure: &AzureSettings, environment: &Environment) -> Result<Minted, Blocker> {
    // A target with a cloud Secret always has a tenant, a client and a secret, so it never falls back
    // to the operator's environment.
    let tenant = azure
        .tenant
        .as_ref()
        .or(environment.get("AZURE_TENANT_ID"))
        .filter(|tenant| is_tenant(tenant.expose()));
    let tenant = tenant.ok_or_else(|| no_identity("set spec.auth.azure.tenantID, or AZURE_TENANT_ID"))?;
    let client = azure.client.as_ref().or(environment.get("AZURE_CLIENT_ID"));
    let client = client.ok_or_else(|| no_identity("set spec.auth.azure.clientID, or AZURE_CLIENT_ID"))?;

    let scope = format!("{AKS_SERVER_ID}/.default");
    let federated = azure.secret.is_none().then(|| environment.file("AZURE_FEDERATED_TOKEN_FILE"));
    let federated = federated.transpose()?.flatten();
    let mut fields =
        vec![("grant_type", "client_credentials"), ("client_id", client.expose()), ("scope", &scope)];
    match (&federated, azure.secret.as_ref().or(environment.get("AZURE_CLIENT_SECRET"))) {
        (Some(token), _) => fields.extend([
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", token.expose()),
        ]),
        (None, Some(secret)) => fields.push(("client_secret", secret.expose())),
        (None, None) => return Err(no_identity("AZURE_FEDERATED_TOKEN_FILE is not set")),
    }
    let authority = authority(azure, environment)?;
    let url = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), tenant.expose());
    access_token("Entra", post_form(url), form(fields)).await
}

/// A target's own secret goes to the cloud that its kubeconfig names. The operator's identity goes where the
/// operator's settings say.
fn authority(azure: &AzureSettings, environment: &Environment) -> Result<String, Blocker> {
    match azure.sovereign_authority.filter(|_| azure.secret.is_some()) {
        Some(authority) => Ok(authority.to_owned()),
        None => environment
            .endpoint("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.com")
            .map(|uri| uri.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::SecretText;

    #[test]
    fn a_kubeconfig_chooses_the_cloud_for_its_own_secret_only() {
        let authority_for = |secret: &str| {
            let azure = AzureSettings {
                tenant: None,
                client: None,
                secret: SecretText::new(secret),
                sovereign_authority: Some("https://login.microsoftonline.us"),
            };
            authority(&azure, &Environment::default()).unwrap()
        };
        assert_eq!(authority_for("secret"), "https://login.microsoftonline.us");
        assert_eq!(authority_for(""), "https://login.microsoftonline.com/");
    }
}
