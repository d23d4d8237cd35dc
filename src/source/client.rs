//! Requests over HTTPS. A login goes only to the origin that it was given for, also across redirects.

use std::{error::Error as StdError, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use tokio::time::Instant;

use super::{
    address::{self, SourceHosts, Url},
    error::Error,
    fetch::Fetcher,
    https::{self, RefusingResolver},
    login::{self, Credentials},
};
use crate::{api::root_cause, text::SecretText};

/// For all requests of one download together.
pub(super) const DEADLINE: Duration = Duration::from_mins(2);
/// How long a server may stay silent.
pub(super) const STALL_DEADLINE: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;
/// Docker Hub counts pulls over this long.
const MAX_PAUSE: Duration = Duration::from_hours(6);

pub struct Client {
    http: reqwest::Client,
    origin: Url,
    /// It is sent with each request to `origin`.
    pub login: Option<HeaderValue>,
    pub(super) identity_token: Option<SecretText>,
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
        let http = https::client(&credentials.authorities).map_err(|error| broken(&origin, &error))?;
        let http = http.dns_resolver(RefusingResolver(address::is_link_local)).read_timeout(STALL_DEADLINE);
        let http = http.build().map_err(|error| broken(&origin, &error))?;
        let Credentials { login, identity_token, .. } = credentials;
        Ok(Self { http, origin, login, identity_token, hosts, deadline: Instant::now() + DEADLINE })
    }

    pub fn origin(&self) -> &Url {
        &self.origin
    }

    pub async fn get(&self, url: &Url, headers: &[(HeaderName, &str)]) -> Result<Response, Error> {
        self.request(Method::GET, url, headers).await
    }

    pub(super) async fn request(
        &self,
        method: Method,
        url: &Url,
        headers: &[(HeaderName, &str)],
    ) -> Result<Response, Error> {
        self.request_with_login(method, url, headers, self.login.as_ref().map(|login| (&self.origin, login)))
            .await
    }

    /// `login` comes with the origin that it is for.
    pub(super) async fn request_with_login(
        &self,
        method: Method,
        url: &Url,
        headers: &[(HeaderName, &str)],
        login: Option<(&Url, &HeaderValue)>,
    ) -> Result<Response, Error> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let login = login.filter(|(origin, _)| origin.has_same_origin(&url)).map(|(_, login)| login);
            let request = with_headers(self.http.request(method.clone(), url.get().clone()), headers, login);
            let response = self.send(url, request, login.is_some()).await?;
            match response.header(&header::LOCATION).filter(|_| response.status.is_redirection()) {
                Some(location) => url = response.url.join(location)?,
                None => return Ok(response),
            }
        }
        Err(Error::Unexpected("it is redirected more than five times"))
    }

    /// It follows no redirect.
    pub(super) async fn post(
        &self,
        url: Url,
        headers: &[(HeaderName, &str)],
        body: Vec<u8>,
    ) -> Result<Response, Error> {
        let login = self.login.as_ref().filter(|_| self.origin.has_same_origin(&url));
        let request = with_headers(self.http.post(url.get().clone()), headers, login);
        self.send(url, request.body(body), login.is_some()).await
    }

    /// The form is a credential, so it follows no redirect.
    pub(super) async fn post_login(&self, url: Url, form: String) -> Result<Response, Error> {
        let request = self
            .http
            .post(url.get().clone())
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.send(url, request.body(form), true).await
    }

    async fn send(
        &self,
        url: Url,
        request: reqwest::RequestBuilder,
        had_login: bool,
    ) -> Result<Response, Error> {
        self.hosts.check(&url)?;
        let inner = request.timeout(self.deadline - Instant::now()).send().await;
        let inner = inner.map_err(|error| broken(&url, &error.without_url()))?;
        let response = Response { url, status: inner.status(), had_login, inner };
        let is_busy =
            matches!(response.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        match response
            .header(&header::RETRY_AFTER)
            .filter(|_| is_busy)
            .and_then(|text| pause(text, Timestamp::now()))
        {
            Some(pause) => Err(Error::Throttled(response.url.host().to_owned(), pause)),
            None => Ok(response),
        }
    }
}

impl Fetcher {
    /// Sends something out under the host rules for downloads. `authorities` is PEM.
    pub async fn post(
        &self,
        url: &str,
        authorities: Option<&[u8]>,
        headers: &[(HeaderName, &str)],
        body: Vec<u8>,
    ) -> Result<StatusCode, Error> {
        let url = Url::parse(url)?;
        let credentials =
            Credentials { authorities: login::authorities(authorities)?, ..Credentials::default() };
        let client = Client::new(url.clone(), credentials, self.hosts.clone())?;
        Ok(client.post(url, headers, body).await?.status)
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

fn with_headers(
    request: reqwest::RequestBuilder,
    headers: &[(HeaderName, &str)],
    login: Option<&HeaderValue>,
) -> reqwest::RequestBuilder {
    let request = headers.iter().fold(request, |request, (name, value)| request.header(name, *value));
    login.into_iter().fold(request, |request, login| request.header(header::AUTHORIZATION, login))
}

/// A request, or the reading of its response, has failed.
pub fn broken(url: &Url, error: &(dyn StdError + 'static)) -> Error {
    match root_cause(error).to_string() {
        cause if cause.contains("timed out") => Error::Timeout(url.host().to_owned()),
        cause => Error::Unreachable(url.host().to_owned(), cause),
    }
}

/// `Retry-After` has seconds or a date.
fn pause(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let until =
        || now.duration_until(DateTimeParser::new().parse_timestamp(retry_after).ok()?).try_into().ok();
    Some(retry_after.parse().ok().map(Duration::from_secs).or_else(until)?.min(MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date_and_has_a_limit() {
        let seconds = |text| pause(text, Timestamp::UNIX_EPOCH).map(|pause| pause.as_secs());
        let all = ["120", "Thu, 01 Jan 1970 00:02:00 GMT", "99999999999999", "soon"].map(seconds);
        assert_eq!(all, [Some(120), Some(120), Some(MAX_PAUSE.as_secs()), None]);
    }
}
