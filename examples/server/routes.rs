//! What the server answers.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use axum::routing::any;
use axum::{Json, Router};
use millpond::Cache;
use millpond::rules::RuleStats;
use serde_json::{Value, json};

use crate::limits::Limits;

const REPORT_BYTES: usize = 16 << 20;
/// About what the cache spends on an entry, besides its text.
const ENTRY_BYTES: usize = 128;

pub fn router(limits: Option<Arc<dyn Limits>>) -> Router {
    let reports = Cache::<String, String>::builder(REPORT_BYTES)
        .weigher(|name, report| ENTRY_BYTES + name.len() + report.len())
        .time_to_live(Duration::from_secs(60))
        .build();
    Router::new()
        .route("/slow/{name}", any(move |uri: Uri| cached_report(reports.clone(), uri)))
        .route("/stats", any(async move || stats(limits.as_deref())))
        .fallback("ok\n")
        // Turns the handlers into routes now, and not on every request.
        .with_state(())
}

/// However many clients ask for one name at once, its report is made once.
async fn cached_report(reports: Cache<String, String>, uri: Uri) -> String {
    let name = uri.path().trim_start_matches("/slow/").to_owned();
    reports.get_or_insert_with_async(name.clone(), slow_report(name)).await
}

async fn slow_report(name: String) -> String {
    tokio::time::sleep(Duration::from_millis(500)).await;
    format!("report {:08x} on {name}\n", fastrand::u32(..))
}

fn stats(limits: Option<&dyn Limits>) -> Json<Value> {
    let row = |rule: RuleStats| {
        json!({
            "rule": rule.name(),
            "shadow": rule.is_shadow(),
            "allowed": rule.allowed(),
            "denied": rule.denied(),
        })
    };
    Json(limits.into_iter().flat_map(Limits::stats).map(row).collect())
}
