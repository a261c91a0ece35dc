//! The formats of logs. A file's first line that is not a comment decides which one it has.

pub mod common_log;
mod envoy;
pub mod fields;
mod haproxy;
mod json;
mod load_balancer;
mod table;
mod w3c;

use anyhow::{Result, anyhow};

use crate::entry::Entry;
use crate::report::excerpt;
use json::JsonLines;
use table::Table;
use w3c::W3c;

#[derive(Default)]
pub enum Format {
    #[default]
    Undecided,
    CommonLog,
    Envoy,
    Haproxy,
    Json(Box<JsonLines>),
    LoadBalancer,
    Table(Box<Table>),
    W3c(W3c),
}

impl Format {
    /// `None` for a line that is no request, such as a header or a comment.
    pub fn parse<'a>(&'a mut self, line: &'a str) -> Result<Option<Entry<'a>>> {
        let is_comment = line.trim_start().starts_with('#');
        if let Self::Undecided = self {
            if let Some(table) = Table::from_header(line)? {
                *self = Self::Table(Box::new(table));
                return Ok(None);
            }
            if !is_comment {
                *self = Self::of_request(line)?;
            }
        }
        // IIS names the fields again whenever it restarts, and they may have changed.
        if let Self::Undecided | Self::W3c(_) = self
            && let Some(log) = W3c::from_directive(line)?
        {
            *self = Self::W3c(log);
        }
        let in_line = |expected| anyhow!("expected {expected}, in {}", excerpt(line));
        match self {
            Self::Table(table) => table.parse(line),
            _ if is_comment => Ok(None),
            Self::Undecided => Ok(None),
            Self::CommonLog => common_log::parse(line).map(Some).map_err(in_line),
            Self::Envoy => envoy::parse(line).map_err(in_line),
            Self::Haproxy => haproxy::parse(line).map_err(in_line),
            Self::Json(log) => log.parse(line),
            Self::LoadBalancer => load_balancer::parse(line).map(Some).map_err(in_line),
            Self::W3c(log) => log.parse(line).map(Some),
        }
    }

    fn of_request(line: &str) -> Result<Self> {
        match common_log::parse(line) {
            _ if line.trim_start().starts_with('{') => Ok(Self::Json(Box::default())),
            Ok(_) => Ok(Self::CommonLog),
            Err(_) if load_balancer::is_recognised(line) => Ok(Self::LoadBalancer),
            Err(_) if envoy::is_recognised(line) => Ok(Self::Envoy),
            Err(_) if haproxy::is_recognised(line) || line.contains("Connect from ") => {
                Ok(Self::Haproxy)
            }
            Err(expected) => Err(anyhow!(
                "{} is neither a header with the columns `unix_seconds` (or `unix_millis`, \
                 `timestamp` or `time`) and `client`, nor a line of an access log, which has \
                 {expected}",
                excerpt(line)
            )),
        }
    }
}
