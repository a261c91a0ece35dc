//! What an operator can see and do.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::map_request_with_state;
use axum::routing::{get, post};
use axum::{Json, Router};
use millpond::rules::{AnyRuleLimiter, CheckError, Throttled};
use serde_json::{Value, json};

use crate::{Failure, bearer_token, is_same_secret};

/// Only requests that bear the token get in. With no token, none does.
pub fn router(limiter: AnyRuleLimiter, token: Option<String>) -> Router {
    Router::new()
        .route("/throttled", get(throttled))
        .route("/reset/{*client}", post(reset))
        .route_layer(map_request_with_state(token, authenticate))
        .with_state(limiter)
}

async fn authenticate(
    State(token): State<Option<String>>,
    request: Request,
) -> Result<Request, StatusCode> {
    let both = token.as_deref().zip(bearer_token(request.headers()));
    let is_operator = both.is_some_and(|(token, sent)| is_same_secret(token, sent));
    is_operator.then_some(request).ok_or(StatusCode::UNAUTHORIZED)
}

async fn throttled(State(limiter): State<AnyRuleLimiter>) -> Json<Value> {
    let row = |it: &Throttled| {
        let wait = it.retry_after().map(|wait| wait.as_secs());
        json!({ "rule": it.rule(), "client": it.client(), "seconds": wait })
    };
    Json(limiter.throttled().iter().map(row).collect())
}

/// Answers with the rules under which the client owed.
async fn reset(
    State(limiter): State<AnyRuleLimiter>,
    Path(client): Path<String>,
) -> Result<Json<Vec<String>>, Failure> {
    limiter.reset_client(&client).await.map(Json).map_err(|error| match error {
        CheckError::UnknownClient => (StatusCode::BAD_REQUEST, error.to_string()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    })
}
