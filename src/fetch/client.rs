//! GET requests over HTTPS. A login goes only to the origin that it was given for, also across redirects.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, timeout_at};

use super::{
    Error, SourceHosts,
    address::{self, Url},
    login::Credentials,
};
use crate::{api::condition::root_cause, cluster::USER_AGENT, https};

/// For all requests of one download together.
const DEADLINE: Duration = Duration::from_mins(2);
/// How long a server may stay silent.
const STALL_DEADLINE: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;

pub struct Client {
    http: https::Client,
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
    headers: HeaderMap,
    had_login: bool,
    /// It fails if the server stalls, or when the download's time is up.
    pub body: BoxStream<'static, io::Result<Bytes>>,
}

impl Client {
    pub(super) fn new(origin: Url, credentials: Credentials, hosts: SourceHosts) -> Result<Self, Error> {
        let http = https::client(credentials.roots, address::is_link_local)
            .map_err(|error| Error::Unreachable(origin.host().to_owned(), error.to_string()))?;
        Ok(Self { http, origin, login: credentials.login, hosts, deadline: Instant::now() + DEADLINE })
    }

    pub fn origin(&self) -> &Url {
        &self.origin
    }

    pub(super) async fn get(&self, url: &Url, headers: &[(HeaderName, &str)]) -> Result<Response, Error> {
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
            let login = login.filter(|(origin, _)| origin.has_same_origin(&url)).map(|(_, login)| login);
            let response = self.send(url, headers, login).await?;
            match response.header(&header::LOCATION).filter(|_| response.status.is_redirection()) {
                Some(location) => url = response.url.join(location)?,
                None => return Ok(response),
            }
        }
        Err(Error::Unexpected("it is redirected more than five times"))
    }

    async fn send(
        &self,
        url: Url,
        headers: &[(HeaderName, &str)],
        login: Option<&HeaderValue>,
    ) -> Result<Response, Error> {
        self.hosts.check(&url)?;
        let mut request = Request::get(url.uri()).header(header::USER_AGENT, USER_AGENT);
        for (name, value) in headers {
            request = request.header(name, *value);
        }
        if let Some(login) = login {
            request = request.header(header::AUTHORIZATION, login);
        }
        let request = request.body(Body::empty()).map_err(|_| address::Error::Invalid)?;
        let deadline = self.deadline;
        let next_deadline = move || deadline.min(Instant::now() + STALL_DEADLINE);
        let (head, body) = timeout_at(next_deadline(), self.http.request(request))
            .await
            .map_err(|_| Error::Timeout(url.host().to_owned()))?
            .map_err(|error| Error::Unreachable(url.host().to_owned(), root_cause(&error).to_string()))?
            .into_parts();
        let body = futures::stream::try_unfold(body.into_data_stream(), move |mut chunks| async move {
            let chunk = timeout_at(next_deadline(), chunks.try_next()).await?.map_err(io::Error::other)?;
            // A timeout does not fire while data keeps coming.
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Ok(chunk.map(|chunk| (chunk, chunks)))
        });
        Ok(Response {
            url,
            status: head.status,
            headers: head.headers,
            had_login: login.is_some(),
            body: body.boxed(),
        })
    }
}

impl Response {
    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// `not_found` is the message for HTTP 404.
    pub(super) fn success(self, not_found: &'static str) -> Result<Self, Error> {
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
    pub(super) async fn read(mut self, what: &'static str, limit: usize) -> Result<Bytes, Error> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.body.try_next().await.map_err(|error| broken(&self.url, &error))? {
            if bytes.len() + chunk.len() > limit {
                return Err(Error::TooLarge(what, limit));
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        Ok(bytes.into())
    }
}

/// The body of a response could not be read to its end.
pub(super) fn broken(url: &Url, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::TimedOut => Error::Timeout(url.host().to_owned()),
        _ => Error::Unreachable(url.host().to_owned(), root_cause(error).to_string()),
    }
}
