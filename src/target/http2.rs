//! One HTTP/2 connection to an API server.
//!
//! It uses h2 directly, because the operator holds a connection to each target of a fleet. hyper's client
//! would add two tasks and more than 20 KB of queues to each of them.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::future::select;
use h2::{
    Ping, PingPong, Reason, RecvStream,
    client::{Builder, SendRequest},
};
use http::{Request, Response, header};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, sleep_until, timeout},
};

/// A little longer than the time between two probes of a target, whose answers make a ping unnecessary.
const PING_AFTER: Duration = Duration::from_secs(11);
const PING_DEADLINE: Duration = Duration::from_secs(9);
/// A connection without streams is closed after this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// A server may send this much of a response before it is read.
pub const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// Larger than the windows of all streams together, so that responses that wait block no others.
pub const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
/// Each response has an `audit-id` that never comes again, so a larger table would only fill up with those.
const HEADER_TABLE_BYTES: u32 = 512;
const MAX_HEADER_BYTES: u32 = 16 << 10;

/// When the server last answered. The connection's task holds one reference, and each stream holds another.
type LastAnswer = Mutex<Instant>;

/// The connection closes when all clones and all of their responses have been dropped.
#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Bytes>,
    last_answer: Weak<LastAnswer>,
}

impl Connection {
    pub async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        stream_window: u32,
    ) -> Result<Self, h2::Error> {
        let (sender, connection) = Builder::new()
            .initial_window_size(stream_window)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .header_table_size(HEADER_TABLE_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(stream)
            .await?;
        // Boxed, because the task would otherwise hold room for two copies of it.
        let mut connection = Box::new(connection);
        let pings = connection.ping_pong().ok_or(Reason::INTERNAL_ERROR)?;
        let last_answer = Arc::new(Mutex::new(Instant::now()));
        let this = Self { sender, last_answer: Arc::downgrade(&last_answer) };
        tokio::spawn(async move {
            select(connection, pin!(until_silent_or_idle(pings, last_answer))).await;
        });
        Ok(this)
    }

    /// False once the connection has ended, or the server has sent its GOAWAY.
    pub async fn takes_requests(&self) -> bool {
        self.sender.clone().ready().await.is_ok()
    }

    /// It is unlimited until the server has said otherwise, which it does before its first response.
    pub fn max_streams(&self) -> usize {
        self.sender.current_max_send_streams()
    }

    /// Dropping the future or the body cancels the request.
    pub fn send(
        mut self,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Body>, h2::Error>> + use<> {
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let started = self.sender.send_request(Request::from_parts(head, ()), body.is_empty());
        let response = started.map(|(response, mut stream)| {
            if !body.is_empty() {
                // If the stream has failed already, the response tells why.
                stream.send_data(body, true).ok();
            }
            response
        });
        let last_answer = self.last_answer.upgrade();
        async move {
            let response = response?.await?.map(|stream| Body { stream, last_answer });
            response.body().note_answer();
            Ok(response)
        }
    }
}

pub struct Body {
    stream: RecvStream,
    /// `None` if the connection has ended.
    last_answer: Option<Arc<LastAnswer>>,
}

impl Body {
    /// `None` at the end of the body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, h2::Error> {
        let Some(chunk) = self.stream.data().await.transpose()? else { return Ok(None) };
        self.note_answer();
        // This fails only for a stream that has ended, which needs no more room.
        self.stream.flow_control().release_capacity(chunk.len()).ok();
        Ok(Some(chunk))
    }

    fn note_answer(&self) {
        if let Some(last_answer) = &self.last_answer {
            *last_answer.lock() = Instant::now();
        }
    }
}

/// Whether the server refused a request without looking at it, so that even a write can be sent again.
///
/// A server that shuts down, or that spreads its load with `--goaway-chance`, does that to the streams
/// that cross its GOAWAY.
pub fn was_not_processed(error: &h2::Error) -> bool {
    match error.reason() {
        Some(Reason::NO_ERROR) => error.is_go_away() && error.is_remote(),
        reason => reason == Some(Reason::REFUSED_STREAM),
    }
}

/// Returns when the connection should be closed.
async fn until_silent_or_idle(mut pings: PingPong, last_answer: Arc<LastAnswer>) {
    let mut quiet_since = Instant::now();
    loop {
        sleep_until(quiet_since + PING_AFTER).await;
        let answered_at = *last_answer.lock();
        if answered_at > quiet_since {
            quiet_since = answered_at;
            continue;
        }
        let is_idle = Arc::strong_count(&last_answer) == 1 && answered_at.elapsed() > IDLE_TIMEOUT;
        if is_idle || !matches!(timeout(PING_DEADLINE, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
        quiet_since = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use h2::{server, server::SendResponse};
    use tokio::{io::duplex, sync::mpsc, task::JoinHandle, time::sleep};

    use super::*;

    type Received = mpsc::UnboundedReceiver<(Request<RecvStream>, SendResponse<Bytes>)>;

    /// A connection to a server that answers pings, and hands its requests to the test. Its task ends with the
    /// connection.
    async fn connect() -> (Connection, Received, JoinHandle<()>) {
        let ((near, far), (requests, received)) = (duplex(1 << 10), mpsc::unbounded_channel());
        let server = tokio::spawn(async move {
            let mut connection = server::handshake(far).await.unwrap();
            while let Some(Ok(request)) = connection.accept().await {
                requests.send(request).unwrap();
            }
        });
        (Connection::handshake(near, STREAM_WINDOW_BYTES).await.unwrap(), received, server)
    }

    fn request(body: impl Into<Bytes>) -> Request<Bytes> {
        Request::put("https://cluster.test/").body(body.into()).unwrap()
    }

    #[tokio::test]
    async fn bodies_that_are_larger_than_the_windows_arrive_whole() {
        let (connection, mut received, _server) = connect().await;
        let content: Bytes = (0..=u8::MAX).cycle().take(3 * STREAM_WINDOW_BYTES as usize).collect();
        let response = connection.send(request(content.clone()));

        let (mut request, mut respond) = received.recv().await.unwrap();
        assert_eq!(request.headers()[header::CONTENT_LENGTH], content.len().to_string());
        let mut echo = respond.send_response(Response::new(()), false).unwrap();
        while let Some(chunk) = request.body_mut().data().await.transpose().unwrap() {
            request.body_mut().flow_control().release_capacity(chunk.len()).unwrap();
            echo.send_data(chunk, false).unwrap();
        }
        echo.send_data(Bytes::new(), true).unwrap();

        let (mut body, mut echoed) = (response.await.unwrap().into_body(), Vec::new());
        while let Some(chunk) = body.chunk().await.unwrap() {
            echoed.extend(chunk);
        }
        assert_eq!(echoed, content);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_answers_no_ping_loses_its_connection_after_twenty_seconds() {
        let ((near, _far), started) = (duplex(1 << 10), Instant::now());
        let connection = Connection::handshake(near, STREAM_WINDOW_BYTES).await.unwrap();
        let error = connection.clone().send(request("")).await.err().unwrap();
        assert_eq!(started.elapsed(), Duration::from_secs(20));
        assert!(!was_not_processed(&error) && !connection.takes_requests().await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_watch_keeps_the_connection_open_and_it_is_closed_when_the_watch_has_ended() {
        let (connection, mut received, server) = connect().await;
        let response = connection.clone().send(request(""));
        let (_request, mut respond) = received.recv().await.unwrap();
        let _events = respond.send_response(Response::new(()), false).unwrap();
        let watch = response.await.unwrap();
        sleep(IDLE_TIMEOUT * 3).await;
        assert!(connection.takes_requests().await);

        drop(watch);
        timeout(PING_AFTER * 2, server).await.unwrap().unwrap();
        assert!(!connection.takes_requests().await);
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_a_request_cancels_it_and_dropping_the_connection_closes_it_at_once() {
        let ((connection, mut received, server), started) = (connect().await, Instant::now());
        let response = connection.clone().send(request("content"));
        let (request, mut respond) = received.recv().await.unwrap();
        drop(response);
        assert_eq!(
            std::future::poll_fn(|context| respond.poll_reset(context)).await.unwrap(),
            Reason::CANCEL
        );

        drop((request, respond, connection));
        server.await.unwrap();
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    #[tokio::test]
    async fn only_a_refused_stream_counts_as_not_processed() {
        let (connection, mut received, _server) = connect().await;
        for (reason, expected) in
            [(Reason::REFUSED_STREAM, true), (Reason::INTERNAL_ERROR, false), (Reason::NO_ERROR, false)]
        {
            let response = connection.clone().send(request(""));
            received.recv().await.unwrap().1.send_reset(reason);
            assert_eq!(was_not_processed(&response.await.err().unwrap()), expected, "{reason}");
        }
    }
}
