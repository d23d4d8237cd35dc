//! Serves the page to whoever has the token.
//!
//! The token is in the path, because a browser would send a cookie to every other port of this machine too.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Router,
    extract::{Request, State},
    http::{Method, StatusCode, header, uri::Authority},
    response::{Html, IntoResponse, Response},
};
use k8s_openapi::jiff::Timestamp;
use tokio::net::TcpListener;

use super::{
    live::Live,
    page::{self, Site},
    query::Query,
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

struct App {
    token: String,
    site: Site,
    live: Arc<Live>,
}

pub async fn serve(listener: TcpListener, token: String, site: Site, live: Arc<Live>) -> std::io::Result<()> {
    axum::serve(listener, Router::new().fallback(respond).with_state(Arc::new(App { token, site, live })))
        .await
}

async fn respond(State(app): State<Arc<App>>, request: Request) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, app.route(&request))
}

impl App {
    fn route(&self, request: &Request) -> Response {
        let header = |name| request.headers().get(name)?.to_str().ok();
        // Another name that resolves to this machine would let its site read the page. A tunnel may change the port.
        let host = header(header::HOST).and_then(|host| host.parse::<Authority>().ok());
        if !host.is_some_and(|host| matches!(host.host(), "127.0.0.1" | "localhost")) {
            return (StatusCode::FORBIDDEN, "The host must be 127.0.0.1 or localhost.\n").into_response();
        }
        let (token, file) = request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        if verify_slices_are_equal(token.as_bytes(), self.token.as_bytes()).is_err() {
            return (StatusCode::FORBIDDEN, "Open the address that `whenready ui` has printed.\n")
                .into_response();
        }
        if request.method() != Method::GET {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
        match file {
            "" => self.page(request.uri().query().unwrap_or_default(), header(header::IF_NONE_MATCH)),
            "page.css" => ([(header::CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("page.css"))
                .into_response(),
            "page.js" => {
                ([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], include_str!("page.js"))
                    .into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    fn page(&self, query: &str, known_tag: Option<&str>) -> Response {
        let state = self.live.read();
        // Windows open and close with the minute, though no resource changes.
        let tag = format!("\"{}-{}\"", state.version, Timestamp::now().as_second() / 60);
        if known_tag == Some(&tag) {
            return StatusCode::NOT_MODIFIED.into_response();
        }
        let html = page::render(&self.site, &state, &Query::parse(query)).into_string();
        ([(header::ETAG, tag)], Html(html)).into_response()
    }
}
