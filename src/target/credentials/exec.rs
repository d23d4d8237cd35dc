//! `exec` stanzas. None is ever run. The arguments of a known one are defaults for an `auth` block.

use serde_json::Value;

use super::text::not_allowed;
use crate::{api::Blocker, object::items, text::SecretText};

pub struct Stanza {
    pub provider: Provider,
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Gcp,
    Azure,
}

/// Flags and environment variables, by name.
#[derive(Default)]
pub struct Arguments(Vec<(String, SecretText)>);

impl Stanza {
    pub fn read<'a>(
        exec: &'a Value,
        variables: impl Iterator<Item = (&'a str, &'a Value)>,
    ) -> Result<Self, Blocker> {
        let command = exec["command"]
            .as_str()
            .unwrap_or_default()
            .trim()
            .rsplit(['/', '\\'])
            .next()
            .unwrap_or_default();
        let words: Vec<_> =
            items(&exec["args"]).iter().map(|word| word.as_str().unwrap_or_default()).collect();
        let has = |word| words.contains(&word);
        let provider = match (command.trim_end_matches(".exe"), words.first().copied()) {
            ("aws", _) if has("eks") && has("get-token") => Provider::Aws,
            ("aws-iam-authenticator", _) | ("argocd-k8s-auth", Some("aws")) => Provider::Aws,
            ("gke-gcloud-auth-plugin", _) | ("argocd-k8s-auth", Some("gcp")) => Provider::Gcp,
            ("argocd-k8s-auth", Some("azure")) => Provider::Azure,
            // An unrelated OIDC plugin is also called kubelogin, and only its flags tell it apart.
            ("kubelogin", _) if !words.iter().any(|word| word.starts_with("--oidc-")) => Provider::Azure,
            _ => {
                return Err(not_allowed(
                    "its exec command is unknown, and whenready does not run credential plugins; embed a token or a client certificate",
                ));
            }
        };
        let variables = variables.map(|(name, value)| (name, value.as_str().unwrap_or_default()));
        Ok(Self { provider, arguments: Arguments::of(words, variables) })
    }

    /// The error for a target that has no `auth` block for this stanza's cloud.
    pub fn refusal(&self) -> Blocker {
        let block = match self.provider {
            Provider::Aws => "aws",
            Provider::Gcp => "gcp",
            Provider::Azure => "azure",
        };
        not_allowed(format!(
            "its exec section needs a credential plugin, which whenready does not run; to have whenready get these tokens itself, \
             set spec.auth to {{{block}: {{secretRef: {{name: YOUR-CLOUD-CREDENTIALS}}}}}}"
        ))
    }
}

impl Arguments {
    pub fn of<'a>(
        words: impl IntoIterator<Item = &'a str>,
        variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut words = words.into_iter().peekable();
        let mut pairs = Vec::new();
        while let Some(word) = words.next() {
            if word.starts_with('-') {
                pairs.extend(
                    word.split_once('=')
                        .or_else(|| Some((word, words.next_if(|next| !next.starts_with('-'))?))),
                );
            }
        }
        pairs.extend(variables);
        Self(
            pairs
                .into_iter()
                .filter_map(|(name, value)| Some((name.to_owned(), SecretText::new(value)?)))
                .collect(),
        )
    }

    /// The value under the first of these names that is there.
    pub fn get(&self, names: &[&str]) -> Option<&SecretText> {
        names.iter().find_map(|name| self.0.iter().find(|(key, _)| key == name)).map(|(_, value)| value)
    }
}
