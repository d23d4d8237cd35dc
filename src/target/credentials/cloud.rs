//! The cloud blocks of `auth`, which say which credentials mint tokens, and for which cluster.
//!
//! In each, a credential of `None` stands for the operator's own identity. Only the absence of
//! `secretRef` in a granted namespace gives that, and never anything in a Secret.

use rustls::pki_types::PrivateKeyDer;

use super::{
    address::Address,
    exec::{Arguments, Provider, Stanza},
    input::Input,
    loose,
    policy::Caller,
    text::{self, incomplete, invalid, not_allowed, private_key},
};
use crate::{
    api::{Blocker, Reason, auth, some_of},
    source::SourceData,
    text::{Location, Problem, SecretText},
};

/// The application that all AKS API servers accept tokens for.
pub const AKS_SERVER_ID: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

#[derive(PartialEq)]
pub enum Cloud {
    Aws(AwsSettings),
    Gcp(Option<GcpKey>),
    Azure(AzureSettings),
}

#[derive(PartialEq)]
pub struct AwsSettings {
    pub cluster: SecretText,
    /// It has been checked to be safe as part of a host name.
    pub region: String,
    pub role: Option<SecretText>,
    pub external_id: Option<SecretText>,
    pub keys: Option<AwsKeys>,
}

#[derive(Clone, PartialEq)]
pub struct AwsKeys {
    pub id: SecretText,
    pub secret: SecretText,
    pub session: Option<SecretText>,
}

#[derive(PartialEq)]
pub struct GcpKey {
    pub email: SecretText,
    pub id: Option<SecretText>,
    pub key: PrivateKeyDer<'static>,
}

#[derive(PartialEq)]
pub struct AzureSettings {
    /// It has been checked to be safe in a URL. With the operator's own identity, the tenant and the
    /// client may come from its environment instead.
    pub tenant: Option<SecretText>,
    pub client: Option<SecretText>,
    pub secret: Option<SecretText>,
    /// The token service of the sovereign cloud that the `exec` stanza names.
    pub sovereign_authority: Option<&'static str>,
}

/// A cloud block's Secret, and the key that the block names in it.
type CloudSecret<'a> = Option<(&'a SourceData, Option<&'a str>)>;

pub(super) fn read(
    input: &Input<'_>,
    stanza: Option<&Stanza>,
    address: &Address,
) -> Result<Option<Cloud>, Problem> {
    let Some(auth) = &input.spec.auth else { return Ok(None) };
    let blocks = [
        (Provider::Aws, auth.aws.is_some()),
        (Provider::Gcp, auth.gcp.is_some()),
        (Provider::Azure, auth.azure.is_some()),
    ];
    let Some((provider, _)) = blocks.into_iter().find(|(_, is_set)| *is_set) else { return Ok(None) };
    if stanza.is_some_and(|stanza| stanza.provider != provider) {
        return Ok(None);
    }
    let (source, subject) = match (auth.cloud_secret(), input.cloud_secret) {
        (Some(reference), Some(data)) => {
            (Some((data, reference.key.as_deref())), format!("spec.auth, with Secret {}", reference.name))
        }
        (Some(reference), None) => {
            let message = format!("Secret {} not found", reference.name);
            return Err(Blocker::new(Reason::SecretNotFound, message).into());
        }
        (None, _)
            if input.policy.cloud_identity_namespaces.iter().any(|granted| granted == input.namespace) =>
        {
            (None, "spec.auth".to_owned())
        }
        (None, _) => {
            let remedy = match input.policy.caller {
                Caller::Operator => "list it in --cloud-identity-namespaces",
                Caller::Diff => "pass --use-own-cloud-identity",
            };
            return Err(not_allowed(format!(
                "spec.auth has no secretRef, and the operator's own cloud identity is not granted to the namespace {}; \
                 add a secretRef, or {remedy}",
                input.namespace )).into());
        }
    };
    let no_arguments = Arguments::default();
    let arguments = stanza.map_or(&no_arguments, |stanza| &stanza.arguments);
    let cloud = match (&auth.aws, &auth.azure) {
        (Some(block), _) => aws(block, arguments, source, address).map(Cloud::Aws),
        (_, Some(block)) if provider == Provider::Azure => azure(block, arguments, source).map(Cloud::Azure),
        _ => source.map(|(data, key)| gcp_key(data, key)).transpose().map(Cloud::Gcp),
    };
    cloud.map(Some).map_err(|blocker| Problem::about(Location::field("spec.auth"), blocker.within(subject)))
}

/// A value in the `auth` block takes precedence over an argument of the `exec` stanza.
fn block_or_argument(in_block: Option<&String>, arguments: &Arguments, names: &[&str]) -> Option<SecretText> {
    in_block.and_then(|text| SecretText::new(text)).or_else(|| arguments.get(names).cloned())
}

fn aws(
    block: &auth::Aws,
    arguments: &Arguments,
    source: CloudSecret<'_>,
    address: &Address,
) -> Result<AwsSettings, Blocker> {
    let cluster =
        block_or_argument(block.cluster_name.as_ref(), arguments, &["--cluster-name", "--cluster-id", "-i"]);
    let cluster = cluster.ok_or_else(|| incomplete("aws.clusterName is missing"))?;
    if !is_made_of(cluster.expose(), "-_.") {
        return Err(invalid("the EKS cluster name must be letters, digits, dashes and underscores"));
    }
    let region = block_or_argument(
        block.region.as_ref(),
        arguments,
        &["--region", "AWS_REGION", "AWS_DEFAULT_REGION"],
    );
    let in_address = region_in(&address.server);
    let region = region.as_ref().map(SecretText::expose).or(in_address).unwrap_or("us-east-1");
    if !is_made_of(region, "-")
        || region.split('-').count() < 3
        || !region.ends_with(|c: char| c.is_ascii_digit())
    {
        return Err(invalid("the AWS region must look like eu-west-1"));
    }
    Ok(AwsSettings {
        cluster,
        region: region.to_owned(),
        role: block_or_argument(block.role_arn.as_ref(), arguments, &["--role-arn", "--role", "-r"]),
        external_id: block_or_argument(block.external_id.as_ref(), arguments, &["--external-id", "-e"]),
        keys: source.map(|(data, key)| aws_keys(data, key)).transpose()?,
    })
}

/// An EKS endpoint ends in its region and one of these domains.
fn region_in(server: &str) -> Option<&str> {
    let domains = [".eks.amazonaws.", ".api.aws", ".api.amazonwebservices.", ".amazonwebservices.com.cn"];
    domains.into_iter().find_map(|domain| server.split_once(domain))?.0.rsplit('.').next()
}

fn aws_keys(secret: &SourceData, key: Option<&str>) -> Result<AwsKeys, Blocker> {
    let file = match key {
        Some(key) => {
            Some(loose::by_key(secret, key)?.ok_or_else(|| incomplete(format!("the key {key} is empty")))?)
        }
        None => loose::by_spelling(secret, "credentials creds").map_err(invalid)?,
    };
    let profile = file.map(|file| default_profile(file.expose()));
    let field =
        |spellings| loose::by_spelling(profile.as_ref().unwrap_or(secret), spellings).map_err(invalid);
    let missing = || incomplete("AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY is missing");
    Ok(AwsKeys {
        id: field("awsaccesskeyid accesskeyid accesskey")?.ok_or_else(missing)?,
        secret: field("awssecretaccesskey secretaccesskey secretkey")?.ok_or_else(missing)?,
        session: field("awssessiontoken sessiontoken")?,
    })
}

/// The settings of `[default]` in an AWS credentials file.
fn default_profile(file: &str) -> SourceData {
    let mut is_default = true;
    let settings = file.lines().map(str::trim).filter_map(|line| {
        if line.starts_with('[') {
            is_default = line == "[default]";
        }
        line.split_once('=')
            .filter(|_| is_default)
            .map(|(name, value)| (name.trim().to_owned(), value.into()))
    });
    SourceData::new(String::new(), settings)
}

fn gcp_key(secret: &SourceData, key: Option<&str>) -> Result<GcpKey, Blocker> {
    let values = secret.iter().filter(|(name, _)| key.is_none_or(|key| key == *name));
    let documents = values.filter_map(|(key, bytes)| Some((key, text::document(bytes).ok()?)));
    let found: Vec<_> = documents.filter(|(_, document)| document["type"].is_string()).collect();
    let document = match &found[..] {
        [] => return Err(incomplete("no JSON key for a Google service account was found")),
        [(_, document)] => document,
        _ => {
            return Err(invalid(format!(
                "the keys {} each hold a JSON key; choose one",
                some_of(found.iter().map(|entry| entry.0))
            )));
        }
    };
    // The other types name files, programs and URLs. For the same reason `token_uri` is not read.
    if document["type"] != "service_account" {
        return Err(not_allowed("only a JSON key of type service_account is accepted"));
    }
    let key = SecretText::of_json(&document["private_key"]).and_then(|text| private_key(&text));
    Ok(GcpKey {
        email: SecretText::of_json(&document["client_email"])
            .ok_or_else(|| invalid("the JSON key has no client_email"))?,
        id: SecretText::of_json(&document["private_key_id"]),
        key: key.ok_or_else(|| invalid("the JSON key's private_key is not a PEM private key"))?,
    })
}

fn azure(
    block: &auth::Azure,
    arguments: &Arguments,
    source: CloudSecret<'_>,
) -> Result<AzureSettings, Blocker> {
    // Otherwise a Secret could ask for a token that is good for all of Azure.
    if arguments
        .get(&["--server-id", "AAD_SERVER_APPLICATION_ID"])
        .is_some_and(|id| id.expose() != AKS_SERVER_ID)
    {
        return Err(not_allowed("--server-id in the kubeconfig's exec section is not the AKS server ID"));
    }
    let in_secret =
        |spellings| source.map_or(Ok(None), |(data, _)| loose::by_spelling(data, spellings)).map_err(invalid);
    let field = |in_block: &Option<String>, spellings, names: &[&str]| {
        Ok::<_, Blocker>(
            in_block
                .as_deref()
                .and_then(SecretText::new)
                .or(in_secret(spellings)?)
                .or(arguments.get(names).cloned()),
        )
    };
    // For the other logins, `--client-id` names Microsoft's public client for interactive sign-in.
    let is_callers_own = arguments
        .get(&["--login", "-l"])
        .is_some_and(|login| ["spn", "workloadidentity"].contains(&login.expose()));
    let azure = AzureSettings {
        sovereign_authority: sovereign_authority(arguments)?,
        tenant: field(
            &block.tenant_id,
            "azuretenantid armtenantid tenantid",
            &["--tenant-id", "-t", "AZURE_TENANT_ID"],
        )?,
        client: field(
            &block.client_id,
            "azureclientid armclientid clientid",
            if is_callers_own { &["--client-id", "AZURE_CLIENT_ID"] } else { &["AZURE_CLIENT_ID"] },
        )?,
        secret: match source {
            Some((data, Some(key))) => loose::by_key(data, key)?,
            _ => in_secret("azureclientsecret armclientsecret clientsecret")?,
        },
    };
    if azure.tenant.as_ref().is_some_and(|tenant| !is_tenant(tenant.expose())) {
        return Err(invalid("the Azure tenant must be an ID or a domain name"));
    }
    let needed = [
        ("AZURE_CLIENT_SECRET", &azure.secret),
        ("azure.tenantID", &azure.tenant),
        ("azure.clientID", &azure.client),
    ];
    let missing = needed.into_iter().find(|(_, value)| value.is_none() && source.is_some());
    missing.map(|(name, _)| incomplete(format!("{name} is missing"))).map_or(Ok(azure), Err)
}

/// A stanza can only choose among Microsoft's own hosts.
fn sovereign_authority(arguments: &Arguments) -> Result<Option<&'static str>, Blocker> {
    let name = arguments.get(&["--environment", "-e", "AAD_ENVIRONMENT_NAME"]);
    match name.map(|name| name.expose().to_ascii_lowercase()).as_deref() {
        None | Some("azurepubliccloud" | "azurecloud") => Ok(None),
        Some("azureusgovernmentcloud" | "azureusgovernment") => Ok(Some("https://login.microsoftonline.us")),
        Some("azurechinacloud") => Ok(Some("https://login.chinacloudapi.cn")),
        Some(_) => Err(not_allowed(
            "--environment in the kubeconfig's exec section must be AzurePublicCloud, AzureUSGovernmentCloud or AzureChinaCloud",
        )),
    }
}

pub fn is_tenant(text: &str) -> bool {
    is_made_of(text, "-.") && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.len() <= 253 && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_found_in_each_form_of_an_eks_endpoint() {
        for (server, region) in [
            ("https://abc.gr7.eu-west-1.eks.amazonaws.com", Some("eu-west-1")),
            ("https://abc.yl4.cn-north-1.eks.amazonaws.com.cn", Some("cn-north-1")),
            ("https://abc.eks-cluster.us-west-2.api.aws", Some("us-west-2")),
            ("https://abc.eks-cluster.cn-north-1.api.amazonwebservices.com.cn", Some("cn-north-1")),
            ("https://example.test", None),
        ] {
            assert_eq!(region_in(server), region);
        }
    }
}
