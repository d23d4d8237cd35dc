//! An HTTPS gateway in front of an API server, under a path and with HTTP/1.1 only, as Rancher has one.
//! It can also answer in the server's place.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    response::Response,
};
use futures::StreamExt;
use http::header;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinHandle};

use crate::{Api, OPERATOR_TOKEN, Port, RUNTIME, Server, tls::TlsListener};

const PATH: &str = "/k8s/clusters/c-1";

type Fault = Box<dyn FnMut(&str, &str) -> Option<http::Response<String>> + Send>;
/// Picks requests by their method and path.
pub type Filter = fn(&str, &str) -> bool;

pub struct Gateway {
    port: Port,
    shared: Arc<Shared>,
    serving: JoinHandle<std::io::Result<()>>,
}

struct Shared {
    upstream: Api,
    fault: Mutex<Fault>,
    endless: Mutex<Filter>,
    delayed: Mutex<Option<(Filter, watch::Sender<Progress>)>>,
    requests: AtomicUsize,
    end_watches: watch::Sender<()>,
}

/// See [`Gateway::delay`].
pub struct Delayed(watch::Sender<Progress>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    Awaited,
    Arrived,
    Released,
    Landed,
}

impl Delayed {
    pub fn until_arrived(&self) {
        self.until(Progress::Arrived);
    }

    /// Returns when the server has answered it.
    pub fn pass_on(&self) {
        self.0.send_replace(Progress::Released);
        self.until(Progress::Landed);
    }

    fn until(&self, progress: Progress) {
        crate::until(format!("the delayed request has {progress:?}"), || {
            crate::require(*self.0.borrow() == progress, "it has not")
        });
    }
}

impl Gateway {
    pub fn new(server: &Server) -> Self {
        let port = Port::reserve();
        let listener = TlsListener::bind(&port, b"http/1.1");
        let upstream = Api::new(&server.url(), OPERATOR_TOKEN);
        let shared = Arc::new(Shared {
            upstream,
            fault: Mutex::new(Box::new(|_, _| None)),
            endless: Mutex::new(|_, _| false),
            delayed: Mutex::default(),
            requests: AtomicUsize::new(0),
            end_watches: watch::Sender::default(),
        });
        let for_routes = shared.clone();
        let routes = Router::new().fallback(async move |request| forward(&for_routes, request).await);
        Self { port, shared, serving: RUNTIME.spawn(axum::serve(listener, routes).into_future()) }
    }

    pub fn url(&self) -> String {
        self.port.url("https") + PATH
    }

    /// `fault` gets each request's method and path, and may answer it.
    pub fn inject(&self, fault: impl FnMut(&str, &str) -> Option<http::Response<String>> + Send + 'static) {
        *self.shared.fault.lock() = Box::new(fault);
    }

    /// The requests for whose method and path `is_endless` holds get an answer that never ends.
    pub fn answer_endlessly(&self, is_endless: Filter) {
        *self.shared.endless.lock() = is_endless;
    }

    /// Holds back the next request for whose method and path `is_delayed` holds. It lands even if its client gives up.
    pub fn delay(&self, is_delayed: Filter) -> Delayed {
        let progress = watch::Sender::new(Progress::Awaited);
        *self.shared.delayed.lock() = Some((is_delayed, progress.clone()));
        Delayed(progress)
    }

    /// Ends the watches that are open now, as a server does when their time is up.
    pub fn end_watches(&self) {
        self.shared.end_watches.send_replace(());
    }

    pub fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::Relaxed)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn forward(shared: &Shared, request: Request) -> Response {
    let refuse = |code: u16| Response::builder().status(code).body(Body::empty()).unwrap();
    shared.requests.fetch_add(1, Ordering::Relaxed);
    let (mut head, body) = request.into_parts();
    let Some(path) = head.uri.to_string().strip_prefix(PATH).map(str::to_owned) else { return refuse(404) };
    if head
        .headers
        .remove(header::AUTHORIZATION)
        .is_none_or(|value| value != format!("Bearer {OPERATOR_TOKEN}"))
    {
        return refuse(401);
    }
    let mut end_watches = shared.end_watches.subscribe();
    if let Some(answer) = shared.fault.lock()(head.method.as_str(), &path) {
        return answer.map(Body::from);
    }
    if shared.endless.lock()(head.method.as_str(), &path) {
        let filler = futures::stream::repeat(Bytes::from(vec![b'x'; 64 << 10]));
        let chunks = futures::stream::once(async { Bytes::from(r#"{"endless": ""#) }).chain(filler);
        return Response::new(Body::from_stream(chunks.map(Ok::<_, Infallible>)));
    }
    head.uri = path.parse().unwrap();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return refuse(400) };
    let delayed = shared.delayed.lock().take_if(|(is_delayed, _)| is_delayed(head.method.as_str(), &path));
    let (client, request) = (shared.upstream.client.clone(), Request::from_parts(head, body.into()));
    let answer = match delayed {
        Some((_, progress)) => {
            let late = async move {
                progress.send_replace(Progress::Arrived);
                progress.subscribe().wait_for(|now| *now == Progress::Released).await.ok();
                let answer = client.send(request).await;
                progress.send_replace(Progress::Landed);
                answer
            };
            tokio::spawn(late).await.unwrap()
        }
        None => client.send(request).await,
    };
    let Ok(answer) = answer else {
        return refuse(502);
    };
    if !path.contains("watch=true") {
        return answer.map(Body::new);
    }
    let ended = async move { end_watches.changed().await };
    answer.map(|events| Body::from_stream(events.into_data_stream().take_until(ended)))
}
