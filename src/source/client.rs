//! GET requests over HTTPS. A login goes only to the origin that it was given for, also across redirects.

use std::{error::Error as StdError, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use tokio::time::Instant;

use super::{
    address::{self, SourceHosts, Url},
    error::Error,
    https::{self, RefusingResolver},
    login::Credentials,
};
use crate::api::root_cause;

/// For all requests of one download together.
const DEADLINE: Duration = Duration::from_mins(2);
/// How long a server may stay silent.
const STALL_DEADLINE: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;

pub struct Client {
    http: reqwest::Client,
    origin: Url,
    /// It is sent with each request to `origin`.
    pub login: Option<HeaderValue>,
    hosts: SourceHosts,
    deadline: Instant,
}

pub struct Response {
    /// Where the redirects have led.
    pub url: Url,
    pub status: StatusCode,
    had_login: bool,
    pub inner: reqwest::Response,
}

impl Client {
    pub(super) fn new(origin: Url, credentials: Credentials, hosts: SourceHosts) -> Result<Self, Error> {
        let http = https::client(credentials.roots).map_err(|error| broken(&origin, &error))?;
        let http = http.dns_resolver(RefusingResolver(address::is_link_local)).read_timeout(STALL_DEADLINE);
        let http = http.build().map_err(|error| broken(&origin, &error))?;
        Ok(Self { http, origin, login: credentials.login, hosts, deadline: Instant::now() + DEADLINE })
    }

    pub fn origin(&self) -> &Url {
        &self.origin
    }

    pub async fn get(&self, url: &Url, headers: &[(HeaderName, &str)]) -> Result<Response, Error> {
        self.get_with_login(url, headers, self.login.as_ref().map(|login| (&self.origin, login))).await
    }

    /// `login` comes with the origin that it is for.
    pub(super) async fn get_with_login(
        &self,
        url: &Url,
        headers: &[(HeaderName, &str)],
        login: Option<(&Url, &HeaderValue)>,
    ) -> Result<Response, Error> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            self.hosts.check(&url)?;
            let login = login.filter(|(origin, _)| origin.has_same_origin(&url)).map(|(_, login)| login);
            let request = self.http.get(url.get().clone()).timeout(self.deadline - Instant::now());
            let request = headers.iter().fold(request, |request, (name, value)| request.header(name, *value));
            let request =
                login.iter().fold(request, |request, login| request.header(header::AUTHORIZATION, *login));
            let inner = request.send().await.map_err(|error| broken(&url, &error.without_url()))?;
            let response = Response { url, status: inner.status(), had_login: login.is_some(), inner };
            match response.header(&header::LOCATION).filter(|_| response.status.is_redirection()) {
                Some(location) => url = response.url.join(location)?,
                None => return Ok(response),
            }
        }
        Err(Error::Unexpected("it is redirected more than five times"))
    }
}

impl Response {
    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// `not_found` is the message for HTTP 404.
    pub fn success(self, not_found: &'static str) -> Result<Self, Error> {
        let host = self.url.host().to_owned();
        match self.status {
            StatusCode::OK => Ok(self),
            StatusCode::NOT_FOUND => Err(Error::NotFound(not_found)),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.had_login => {
                Err(Error::WrongLogin(host))
            }
            StatusCode::UNAUTHORIZED => Err(Error::NoLogin(host)),
            status => Err(Error::Status(host, status)),
        }
    }

    /// `what` names the content in the message for going over `limit`.
    pub async fn read(mut self, what: &'static str, limit: usize) -> Result<Bytes, Error> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.inner.chunk().await.map_err(|error| broken(&self.url, &error))? {
            if bytes.len() + chunk.len() > limit {
                return Err(Error::TooLarge(what, limit));
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        Ok(bytes.into())
    }
}

/// A request, or the reading of its response, has failed.
pub fn broken(url: &Url, error: &(dyn StdError + 'static)) -> Error {
    match root_cause(error).to_string() {
        cause if cause.contains("timed out") => Error::Timeout(url.host().to_owned()),
        cause => Error::Unreachable(url.host().to_owned(), cause),
    }
}
