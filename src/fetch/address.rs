//! Which addresses a download may go to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::Uri;
use iri_string::types::{UriReferenceStr, UriStr};

/// The metadata services that are not link-local: Alibaba Cloud's, and that of AWS on IPv6.
const METADATA_ADDRESSES: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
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

/// An `https://` address without a login.
#[derive(Clone, Debug)]
pub struct Url(Uri);

impl Url {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let uri: Uri = text.parse().map_err(|_| Error::Invalid)?;
        let authority =
            uri.authority().filter(|_| uri.scheme_str() == Some("https")).ok_or(Error::NotHttps)?;
        if authority.as_str().contains('@') {
            return Err(Error::HasLogin);
        }
        if authority.host().is_empty()
            || (authority.port().is_none() && authority.as_str() != authority.host())
        {
            return Err(Error::Invalid);
        }
        Ok(Self(uri))
    }

    /// Follows a link, which may be relative.
    pub fn join(&self, reference: &str) -> Result<Self, Error> {
        let base = self.0.to_string();
        let base = UriStr::new(&base).map_err(|_| Error::Invalid)?.to_absolute();
        Self::parse(
            &UriReferenceStr::new(reference).map_err(|_| Error::Invalid)?.resolve_against(base).to_string(),
        )
    }

    pub fn uri(&self) -> &Uri {
        &self.0
    }

    /// With the port, if the address has one.
    pub fn host(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }

    pub fn has_same_origin(&self, other: &Self) -> bool {
        self.name_and_port() == other.name_and_port()
    }

    fn name_and_port(&self) -> (String, u16) {
        (self.0.host().unwrap_or_default().to_lowercase(), self.0.port_u16().unwrap_or(443))
    }
}

/// The value of `--source-hosts`: `NAME`, `NAME:PORT` or `*.NAME`. Without any, all hosts are allowed.
#[derive(Clone, Debug, Default)]
pub struct SourceHosts(pub Vec<String>);

impl SourceHosts {
    pub(super) fn check(&self, url: &Url) -> Result<(), Error> {
        let (name, port) = url.name_and_port();
        if name.trim_matches(['[', ']']).parse().is_ok_and(is_link_local) {
            return Err(Error::LinkLocal(name));
        }
        let allows = |pattern: &String| {
            let pattern = pattern.trim().to_lowercase();
            let pattern = pattern.strip_suffix(&format!(":{port}")).unwrap_or(&pattern);
            pattern == name || (pattern.starts_with("*.") && name.ends_with(&pattern[1..]))
        };
        if self.0.is_empty() || self.0.iter().any(allows) {
            Ok(())
        } else {
            Err(Error::NotAllowed(url.host().to_owned()))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn check(hosts: &[&str], url: &str) -> Result<(), Error> {
        SourceHosts(hosts.iter().map(|host| (*host).to_owned()).collect()).check(&Url::parse(url)?)
    }

    #[test]
    fn link_local_addresses_are_refused_even_if_they_are_listed() {
        for host in
            ["169.254.169.254", "[fe80::1]", "[::ffff:169.254.0.1]", "[fd00:ec2::254]", "100.100.100.200"]
        {
            assert_eq!(check(&[host], &format!("https://{host}/a")), Err(Error::LinkLocal(host.to_owned())));
        }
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
        let join = |link| base.join(link).map(|url| (url.uri().to_string(), url.has_same_origin(&base)));
        assert_eq!(join("../b+1.tgz"), Ok(("https://a.test/b+1.tgz".to_owned(), true)));
        assert_eq!(join("https://A.test:443/b"), Ok(("https://A.test:443/b".to_owned(), true)));
        assert_eq!(join("//a.test:444/b"), Ok(("https://a.test:444/b".to_owned(), false)));
        assert_eq!(join("http://a.test/b"), Err(Error::NotHttps));
        assert_eq!(join("https://a.test@b.test/"), Err(Error::HasLogin));
    }
}
