//! Pulls one layer from an OCI registry: a challenge, a token, a manifest and a blob.

use http::{HeaderName, HeaderValue, StatusCode, header};
use serde::Deserialize;

use super::{
    address::Url,
    artifact::{Artifact, Download, MAX_DOWNLOAD_BYTES, require_digest},
    client::{Client, Response},
    error::Error,
    login::authorization,
    version::{self, Chooser},
};

const MANIFEST_TYPES: &str =
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const FLUX_LAYER: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";
/// For a manifest, a token, or one page of tags.
const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_TAG_PAGES: usize = 200;
const NOT_A_REGISTRY: Error = Error::Unexpected("the response does not come from an OCI registry");

pub struct Repository {
    client: Client,
    /// Such as `charts/web`.
    name: String,
    /// The Secret's login. The client's own is what the registry has asked for, which is mostly a token.
    login: Option<HeaderValue>,
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

#[derive(Deserialize)]
struct TagList {
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// Splits off the digest or, if there is none, the tag.
pub(super) fn split_reference(reference: &str) -> Result<(&str, &str), Error> {
    let (name, digest) =
        reference.split_once('@').map_or((reference, None), |(name, digest)| (name, Some(digest)));
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let version = digest.or(tagged.map(|(_, tag)| tag));
    Ok((
        tagged.map_or(name, |(name, _)| name),
        version.ok_or(Error::Unexpected("it needs a tag or a digest"))?,
    ))
}

/// Whether it can go into a URL as one part of the path.
fn is_plain(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte))
}

impl Repository {
    /// `location` is `oci://HOST/NAME`.
    pub fn new(mut client: Client, location: &str) -> Result<Self, Error> {
        let name = location.splitn(4, '/').nth(3).filter(|name| name.split('/').all(is_plain));
        let name = name.ok_or(Error::Unexpected("it is not a valid OCI reference"))?.to_owned();
        Ok(Self { login: client.login.take(), client, name })
    }

    pub async fn chart(mut self, wanted: &str, known: Option<&Download>) -> Result<Download, Error> {
        // As in Helm, whatever reads as a version is a tag, even `1.2`.
        let tag = match version::parse(wanted) {
            Some(_) => wanted.replace('+', "_"),
            None => self.choose_tag(wanted).await?,
        };
        let layers = self.layers(&tag).await?;
        let layer = layers.iter().find(|layer| layer.media_type == CHART_LAYER);
        self.blob(layer.ok_or(Error::Unexpected("it is not a Helm chart"))?, known).await
    }

    pub(super) async fn artifact(mut self, tag: &str, known: Option<&Download>) -> Result<Download, Error> {
        let layers = self.layers(tag).await?;
        let layer = layers.iter().find(|layer| layer.media_type == FLUX_LAYER).or(layers.first());
        self.blob(layer.ok_or(Error::Unexpected("it has no layer"))?, known).await
    }

    async fn choose_tag(&mut self, range: &str) -> Result<String, Error> {
        let mut chooser = Chooser::new(range)?;
        let mut url = self.url("tags/list")?;
        for _ in 0..MAX_TAG_PAGES {
            let response = self.get(&url, &[]).await?.success("the registry has no such chart")?;
            let link =
                response.header(&header::LINK).and_then(|link| link.strip_prefix('<')?.split_once('>'));
            let next = link.map(|(link, _)| response.url.join(link)).transpose()?;
            let page: TagList = parse(&response.read("the list of tags", MAX_JSON_BYTES).await?)?;
            for tag in page.tags.into_iter().flatten() {
                let version = tag.replace('_', "+");
                if semver::Version::parse(&version).is_ok() {
                    chooser.offer(&version, tag);
                }
            }
            let none =
                "no tag matches this version range; as in Helm, tags that start with v never match a range";
            let Some(next) = next else { return chooser.choice().ok_or(Error::NotFound(none)) };
            url = next;
        }
        Err(Error::Unexpected("the list of tags has more than 200 pages"))
    }

    async fn layers(&mut self, tag: &str) -> Result<Vec<Layer>, Error> {
        if !is_plain(tag) {
            return Err(Error::Unexpected("it is not a valid OCI tag or digest"));
        }
        let response =
            self.get(&self.url(&format!("manifests/{tag}"))?, &[(header::ACCEPT, MANIFEST_TYPES)]).await?;
        let response = response.success("the registry has no artifact with this name and version")?;
        let manifest = Artifact::new(response.read("its manifest", MAX_JSON_BYTES).await?);
        if let Some((_, digest)) = tag.split_once(':') {
            require_digest(&manifest, digest)?;
        }
        Ok(parse::<Manifest>(&manifest.bytes)?.layers)
    }

    async fn blob(&mut self, layer: &Layer, known: Option<&Download>) -> Result<Download, Error> {
        if let Some(known) = known.filter(|known| known.identity == layer.digest) {
            return Ok(known.clone());
        }
        let is_hex =
            |digest: &&str| digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let digest = layer.digest.strip_prefix("sha256:").filter(is_hex).ok_or(NOT_A_REGISTRY)?;
        let response = self.get(&self.url(&format!("blobs/sha256:{digest}"))?, &[]).await?;
        let bytes =
            response.success("its layer was not found")?.read("its layer", MAX_DOWNLOAD_BYTES).await?;
        let artifact = Artifact::new(bytes);
        require_digest(&artifact, digest)?;
        Ok(Download { artifact, identity: layer.digest.clone(), etag: None })
    }

    fn url(&self, path: &str) -> Result<Url, Error> {
        Ok(self.client.origin().join(&format!("/v2/{}/{path}", self.name))?)
    }

    /// Signs in if the registry asks for it. A server that it has redirected to cannot ask.
    async fn get(&mut self, url: &Url, headers: &[(HeaderName, &str)]) -> Result<Response, Error> {
        let mut response = self.client.get(url, headers).await?;
        let is_challenge =
            response.status == StatusCode::UNAUTHORIZED && response.url.has_same_origin(self.client.origin());
        if let Some(challenge) =
            response.header(&header::WWW_AUTHENTICATE).filter(|_| is_challenge).map(str::to_owned)
        {
            self.client.login = match parameter(&challenge, "realm") {
                Some(realm) if challenge.to_lowercase().starts_with("bearer ") => {
                    Some(self.token(realm, parameter(&challenge, "service")).await?)
                }
                _ => self.login.clone(),
            };
            response = self.client.get(url, headers).await?;
        }
        // An anonymous token is no login to the user.
        if self.login.is_none() && matches!(response.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        {
            return Err(Error::NoLogin(response.url.host().to_owned()));
        }
        Ok(response)
    }

    /// The registry names its token service, which may be on another host, and the login goes there.
    async fn token(&self, realm: &str, service: Option<&str>) -> Result<HeaderValue, Error> {
        let mut query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(service.map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.name))
            .finish();
        query.insert(0, if realm.contains('?') { '&' } else { '?' });
        let url = Url::parse(&format!("{realm}{query}"))?;
        let response =
            self.client.get_with_login(&url, &[], self.login.as_ref().map(|login| (&url, login))).await?;
        let response = response.success("the registry's token service was not found")?;
        let Token { token, access_token } = parse(&response.read("the token", MAX_JSON_BYTES).await?)?;
        authorization("Bearer", &token.or(access_token).ok_or(NOT_A_REGISTRY)?)
    }
}

/// A quoted parameter of a `WWW-Authenticate` header.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0)
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|_| NOT_A_REGISTRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_wins_over_a_tag_and_a_port_is_neither() {
        let split = |reference| split_reference(reference).ok();
        assert_eq!(split("oci://r.test:5000/a/b:v1"), Some(("oci://r.test:5000/a/b", "v1")));
        assert_eq!(split("oci://r.test/a:v1@sha256:12"), Some(("oci://r.test/a", "sha256:12")));
        assert_eq!(split("oci://r.test:5000/a"), None);
    }
}
