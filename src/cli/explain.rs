//! `corelane explain`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use http::uri::PathAndQuery;
use http::{HeaderMap, Uri};

use crate::policy::{
    Bulkhead, Class, Fallback, Header, Method, Mode, Per, Policy, RateLimit, Route, Scope, Source,
    Value,
};
use crate::routing::{self, Router};

#[derive(clap::Args)]
pub(super) struct Explain {
    /// The policy file
    policy: PathBuf,
    /// The request's method
    method: Method,
    /// Its path, or its whole URL if routes match on the host
    url: String,
    /// A request header, as in 'X-Beta: 1'
    #[arg(short = 'H', long = "header", value_parser = header)]
    headers: Vec<(Header, Value)>,
}

fn header(line: &str) -> Result<(Header, Value), String> {
    let (name, value) = line
        .split_once(':')
        .ok_or("write a header as 'Name: value'")?;
    Ok((name.trim().parse()?, value.parse()?))
}

impl Explain {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let policy = Source::read(&self.policy)?.policy()?;
        let whole = if self.url.starts_with('/') || self.url.contains("://") {
            self.url
        } else {
            format!("http://{}", self.url)
        };
        let uri: Uri = whole
            .parse()
            .with_context(|| format!("`{whole}` is not a path or URL"))?;
        let headers: HeaderMap = self
            .headers
            .into_iter()
            .map(|(name, value)| (name.0, value.0))
            .collect();
        let host = uri
            .host()
            .or_else(|| headers.get("host")?.to_str().ok())
            .unwrap_or_default();
        let method = &self.method.0;
        let found = match Router::new(&policy).find(method, host, uri.path(), &headers) {
            Ok(Some(found)) => found,
            Ok(None) => bail!("no route matches {method} {uri}, so it gets 404 (no-route)"),
            Err(cause) => bail!("{cause}, so it gets 400 (bad-request)"),
        };
        let (name, route) = policy
            .routes
            .iter()
            .nth(found.route)
            .context("the route is missing")?;
        let pattern = &route.matches.path[found.pattern];
        let target = uri
            .path_and_query()
            .cloned()
            .unwrap_or(PathAndQuery::from_static("/"));
        let upstream = &policy.upstreams[&*route.upstream];
        let mut lines = vec![
            ("route", format!("{name} (matches {pattern})")),
            ("class", class(route)),
            (
                "upstream",
                format!("{} ({})", route.upstream, joined(upstream.servers.iter())),
            ),
            (
                "forwarded as",
                routing::forwarded(route, None, pattern, &target)?.to_string(),
            ),
            ("timeout", route.timeout.to_string()),
            (
                "sent again",
                if route.may_repeat(method) {
                    "may be"
                } else {
                    "only if certainly not processed"
                }
                .to_owned(),
            ),
        ];
        let watching = if route.class == Class::Core {
            " (watches only)"
        } else {
            ""
        };
        lines.extend(
            route
                .effective_breakers()
                .iter()
                .map(|breaker| ("breaker", format!("{breaker}{watching}"))),
        );
        if route.class == Class::Auxiliary {
            lines.extend(guards(&policy, name, route));
        }
        let mut out = io::stdout().lock();
        for (label, value) in lines {
            writeln!(out, "{label:<18}{value}")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn joined(items: impl Iterator<Item: ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

fn class(route: &Route) -> String {
    match route.effective_priority() {
        None => "core: always forwarded".to_owned(),
        Some(priority) => format!("auxiliary, priority {}", priority.as_str()),
    }
}

fn guards(policy: &Policy, name: &str, route: &Route) -> Vec<(&'static str, String)> {
    let switch = route.effective_switch(name).unwrap_or(name);
    let level = policy
        .levels
        .iter()
        .find(|level| level.disable.iter().any(|own| &**own == switch));
    let level = level
        .map(|level| format!(" (off from level {})", level.name))
        .unwrap_or_default();
    let mode = match policy.mode_of(route) {
        Mode::Enforce => "enforce",
        Mode::Shadow => "shadow",
    };
    let mut lines = vec![
        ("mode", mode.to_owned()),
        ("switch", format!("{switch}{level}")),
    ];
    lines.extend(
        route
            .rate_limit
            .as_ref()
            .map(|limit| ("rate limit", rate_limit(limit))),
    );
    lines.extend(route.bulkhead.map(|spec| ("bulkhead", bulkhead(spec))));
    lines.extend(
        policy.upstreams[&*route.upstream]
            .bulkhead
            .map(|spec| ("upstream bulkhead", bulkhead(spec))),
    );
    lines.extend(
        route
            .fallback
            .iter()
            .map(|step| ("fallback", fallback(step))),
    );
    if route.fallback.is_empty() {
        lines.push(("fallback", "none".to_owned()));
    }
    lines
}

fn bulkhead(spec: Bulkhead) -> String {
    match spec.queue {
        0 => format!("{} in flight, no queue", spec.max_in_flight),
        queue => format!(
            "{} in flight; {queue} may wait {}",
            spec.max_in_flight,
            spec.wait()
        ),
    }
}

fn rate_limit(limit: &RateLimit) -> String {
    let per = match &limit.per {
        Per::Route => "for the whole route".to_owned(),
        Per::ClientIp => "per client address".to_owned(),
        Per::Header(name) => format!("per header {}", name.0),
        Per::Query(name) => format!("per query parameter {name}"),
        Per::Cookie(name) => format!("per cookie {name}"),
    };
    let scope = if limit.scope == Scope::Cluster {
        "divided among replicas"
    } else {
        "on each replica"
    };
    format!(
        "{}, burst {}, {per}, {scope}",
        limit.rate,
        limit.burst.unwrap_or(limit.rate.count)
    )
}

fn fallback(step: &Fallback) -> String {
    match step {
        Fallback::Static(answer) => format!("static {}", answer.status.0),
        Fallback::Cached(cached) if cached.shared => {
            format!("cached up to {}, the same for everyone", cached.max_age)
        }
        Fallback::Cached(cached) => format!("cached up to {}, per caller", cached.max_age),
        Fallback::Upstream(alternate) => match &alternate.path {
            Some(path) => format!("upstream {} at {path}", alternate.name),
            None => format!("upstream {}", alternate.name),
        },
        Fallback::Defer(_) => "defer".to_owned(),
    }
}
