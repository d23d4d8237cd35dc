//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, routing::get};
use http::{StatusCode, header};
use tokio::net::TcpListener;

use super::metrics::Metrics;
use crate::task::Waker;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/readyz` passes once `ready` has fired. No target has a say in it.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>, ready: Waker) -> std::io::Result<()> {
    let readiness = async move || {
        if ready.has_fired() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the management cluster\n")
        }
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.encode())));
    axum::serve(listener, routes).await
}
