//! `corelane explain`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};

use crate::policy::{
    Bulkhead, Class, Fallback, HeaderEdits, Method, Mode, OverCapacity, PathPattern, Per, Policy,
    RateLimit, Route, SampleRequest, Scope, Source,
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
    #[arg(short = 'H', long = "header")]
    headers: Vec<String>,
}

type ExplainLine = (&'static str, String);

impl Explain {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let policy = Source::read(&self.policy)?.policy()?;
        let headers = self.headers.iter().map(String::as_str);
        let request =
            SampleRequest::new(self.method, &self.url, headers).map_err(|why| anyhow!(why))?;
        let (method, host) = (&request.method, request.host().unwrap_or_default());
        let found = Router::new(&policy).find(method, host, request.target(), &request.headers);
        let found = match found {
            Ok(Some(found)) => found,
            Ok(None) => bail!(
                "no route matches {method} {}, so it gets 404 (no-route)",
                request.uri
            ),
            Err(cause) => bail!("{cause}, so it gets 400 (bad-request)"),
        };
        let (name, matches) =
            (policy.matches().nth(found.route)).context("the route is missing")?;
        let pattern = &matches.path[found.pattern];
        let mut lines = vec![("route", format!("{name} (matches {pattern})"))];
        let response_headers = if let Some(route) = policy.routes.get(name) {
            lines.extend(forwarding(&policy, route, pattern, &request)?);
            if route.class == Class::Auxiliary {
                lines.extend(guards(&policy, name, route));
            }
            lines.extend(edits(
                "request headers",
                &policy.request_headers,
                &route.request_headers,
            ));
            &route.response_headers
        } else {
            let route = &policy.responders[name];
            let status = route.respond.status.0;
            lines.push(("answer", format!("{status}, from the gateway; never shed")));
            &route.response_headers
        };
        lines.extend(edits(
            "response headers",
            &policy.response_headers,
            response_headers,
        ));
        let mut out = io::stdout().lock();
        for (label, value) in lines {
            writeln!(out, "{label:<18}{value}")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Values are left out, since they are often credentials.
fn edits(label: &'static str, common: &HeaderEdits, own: &HeaderEdits) -> Option<ExplainLine> {
    let all = common.with(own)?;
    let set = all.set.keys().map(|name| format!("set {}", name.0));
    let removed = all.remove.iter().map(|name| format!("remove {}", name.0));
    Some((label, joined(set.chain(removed))))
}

fn forwarding(
    policy: &Policy,
    route: &Route,
    pattern: &PathPattern,
    request: &SampleRequest,
) -> anyhow::Result<Vec<ExplainLine>> {
    let (method, target) = (&request.method, request.target().parse()?);
    let upstream = &policy.upstreams[&*route.upstream];
    let mut lines = vec![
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
    let scope = match route.breakers {
        Some(_) => "",
        None => "; for each endpoint",
    };
    lines.extend(
        route
            .effective_breakers()
            .iter()
            .map(|breaker| ("breaker", format!("{breaker}{scope}{watching}"))),
    );
    lines.extend(route.max_body.map(|size| ("max body", size.to_string())));
    Ok(lines)
}

fn joined(items: impl Iterator<Item: ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

fn class(route: &Route) -> String {
    match route.effective_priority() {
        None if route.over_capacity == OverCapacity::Queue => {
            "core: queued while core traffic alone is over capacity".to_owned()
        }
        None => "core: always forwarded".to_owned(),
        Some(priority) => format!("auxiliary, priority {}", priority.as_str()),
    }
}

fn guards(policy: &Policy, name: &str, route: &Route) -> Vec<ExplainLine> {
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
