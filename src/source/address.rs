//! Which addresses a download may go to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The metadata services that are not link-local: Alibaba Cloud's, and that of AWS on IPv6.
const METADATA_ADDRESSES: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("an address is not a valid URL")]
    Invalid,
    #[error("the download leads to a URL that is not https://")]
    NotHttps,
    #[error("a URL contains credentials; put them in a Secret instead")]
    HasLogin,
    #[error("{0} is a link-local or metadata address")]
    LinkLocal(String),
    #[error("{0} is not among the operator's --source-hosts")]
    NotAllowed(String),
}

impl Error {
    /// For an address that is a secret.
    pub fn without_address(&self) -> &'static str {
        match self {
            Self::Invalid => "is not a valid URL",
            Self::NotHttps => "does not start with https://",
            Self::HasLogin => "has a user name",
            Self::LinkLocal(_) => "is a link-local or metadata address",
            Self::NotAllowed(_) => "has a host that is not among the operator's --source-hosts",
        }
    }
}

/// An `https://` address without a login.
#[derive(Clone, Debug)]
pub struct Url(reqwest::Url);

impl Url {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::checked(text.parse().map_err(|_| Error::Invalid)?)
    }

    /// Follows a link, which may be relative.
    pub fn join(&self, reference: &str) -> Result<Self, Error> {
        Self::checked(self.0.join(reference).map_err(|_| Error::Invalid)?)
    }

    fn checked(url: reqwest::Url) -> Result<Self, Error> {
        match url.scheme() {
            "https" if url.authority().contains('@') => Err(Error::HasLogin),
            "https" => Ok(Self(url)),
            _ => Err(Error::NotHttps),
        }
    }

    pub fn get(&self) -> &reqwest::Url {
        &self.0
    }

    /// With the port, unless that is 443.
    pub fn host(&self) -> &str {
        self.0.authority()
    }

    pub fn has_same_origin(&self, other: &Self) -> bool {
        self.0.origin() == other.0.origin()
    }
}

/// The value of `--source-hosts`: `NAME`, `NAME:PORT` or `*.NAME`. Without any, all hosts are allowed.
#[derive(Clone, Debug, Default)]
pub struct SourceHosts(pub Vec<String>);

impl SourceHosts {
    pub(super) fn check(&self, url: &Url) -> Result<(), Error> {
        self.check_host(url.0.host_str().unwrap_or_default(), url.0.port().unwrap_or(443), url.host())
    }

    /// `name` is in lower case, and `shown` is what an error calls the host.
    pub(super) fn check_host(&self, name: &str, port: u16, shown: &str) -> Result<(), Error> {
        if name.trim_matches(['[', ']']).parse().is_ok_and(is_link_local) {
            return Err(Error::LinkLocal(name.to_owned()));
        }
        let allows = |pattern: &String| {
            let pattern = pattern.trim().to_lowercase();
            let pattern = pattern.strip_suffix(&format!(":{port}")).unwrap_or(&pattern);
            pattern == name || (pattern.starts_with("*.") && name.ends_with(&pattern[1..]))
        };
        if self.0.is_empty() || self.0.iter().any(allows) {
            Ok(())
        } else {
            Err(Error::NotAllowed(shown.to_owned()))
        }
    }
}

pub fn is_link_local(address: IpAddr) -> bool {
    let address = address.to_canonical();
    METADATA_ADDRESSES.contains(&address)
        || match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
}

/// The registry's address for an `oci://` one. Any other address stays as it is.
pub fn as_https(location: &str) -> String {
    let Some(rest) = location.strip_prefix("oci://") else { return location.to_owned() };
    format!("https://{}/", registry_host(rest.split('/').next().unwrap_or_default()))
}

/// Docker Hub is not at the host that its references name.
pub fn registry_host(host: &str) -> &str {
    if matches!(host, "docker.io" | "index.docker.io") { "registry-1.docker.io" } else { host }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(hosts: &[&str], url: &str) -> Result<(), Error> {
        SourceHosts(hosts.iter().map(|host| (*host).to_owned()).collect()).check(&Url::parse(url)?)
    }

    #[test]
    fn link_local_addresses_are_refused_even_if_they_are_listed() {
        for host in ["169.254.169.254", "[fe80::1]", "[::ffff:a9fe:1]", "[fd00:ec2::254]", "100.100.100.200"]
        {
            assert_eq!(check(&[host], &format!("https://{host}/a")), Err(Error::LinkLocal(host.to_owned())));
        }
        assert_eq!(check(&[], "https://0xA9FEA9FE/a"), Err(Error::LinkLocal("169.254.169.254".to_owned())));
        assert_eq!(check(&[], "https://10.0.0.1/a"), Ok(()));
    }

    #[test]
    fn a_host_must_be_listed_if_any_is() {
        let hosts = ["Charts.example.test", "*.cdn.test", "registry.test:5000"];
        for (host, is_allowed) in [
            ("charts.example.test:8443", true),
            ("a.b.cdn.test", true),
            ("registry.test:5000", true),
            ("registry.test", false),
            ("evilcdn.test", false),
            ("charts.example.test.evil.test", false),
        ] {
            assert_eq!(check(&hosts, &format!("https://{host}/")).is_ok(), is_allowed, "{host}");
        }
    }

    #[test]
    fn a_link_must_stay_on_https_and_may_leave_the_origin() {
        let base = Url::parse("https://a.test/charts/index.yaml?x=1").unwrap();
        let join = |link| base.join(link).map(|url| (url.get().to_string(), url.has_same_origin(&base)));
        assert_eq!(join("../b+1.tgz"), Ok(("https://a.test/b+1.tgz".to_owned(), true)));
        assert_eq!(join("https://A.test:443/b"), Ok(("https://a.test/b".to_owned(), true)));
        assert_eq!(join("//a.test:444/b"), Ok(("https://a.test:444/b".to_owned(), false)));
        assert_eq!(join("http://a.test/b"), Err(Error::NotHttps));
        assert_eq!(join("https://a.test@b.test/"), Err(Error::HasLogin));
    }
}
