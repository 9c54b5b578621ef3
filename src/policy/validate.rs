//! The checks that need more than one value: references, and keys that exclude each other.

use super::problem::why_no_name;
use super::{
    Bulkhead, Class, Fallback, Header, Health, Match, OverCapacity, PathPattern, Policy, Prefix,
    Problem, Route, Server, Size, Static, Upstream, UpstreamTls, breaker, edits, operation,
    overload, ties, unknown,
};

const MAX_WORKERS: u16 = 1024;

/// Collects problems under one part of the policy.
struct Validator<'a> {
    path: Vec<&'a str>,
    problems: &'a mut Vec<Problem>,
}

impl Validator<'_> {
    fn report(&mut self, keys: &[&str], message: impl Into<String>) {
        self.problems
            .push(Problem::new(self.path.iter().chain(keys), message));
    }

    fn require(&mut self, holds: bool, keys: &[&str], message: &str) {
        if !holds {
            self.report(keys, message);
        }
    }

    fn name(&mut self, keys: &[&str], name: &str) {
        if let Some(rule) = why_no_name(name) {
            self.report(keys, rule);
        }
    }

    fn upstream_exists(&mut self, keys: &[&str], name: &str, policy: &Policy) {
        if !policy.upstreams.contains_key(name) {
            self.report(keys, unknown("upstream", name, policy.upstreams.keys()));
        }
    }
}

pub(super) fn problems(policy: &Policy) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut place = Validator {
        path: Vec::new(),
        problems: &mut problems,
    };
    gateway(&mut place, policy);
    edge(&mut place, policy);
    for (name, spec) in &policy.upstreams {
        place.path = vec!["upstreams", name];
        place.name(&[], name);
        upstream(&mut place, spec);
    }
    for (name, spec) in policy.matches() {
        place.path = vec!["routes", name];
        place.name(&[], name);
        conditions(&mut place, spec);
    }
    for (name, spec) in &policy.responders {
        place.path = vec!["routes", name, "respond"];
        for (key, message) in spec.respond.mistakes() {
            place.report(&[key], message);
        }
    }
    for (name, spec) in &policy.routes {
        place.path = vec!["routes", name];
        route(&mut place, spec, policy);
        core_promise(&mut place, spec);
        fallbacks(&mut place, spec, policy);
    }
    for check in [
        ties::problems,
        edits::problems,
        breaker::problems,
        overload::problems,
        operation::problems,
    ] {
        problems.extend(check(policy));
    }
    problems
}

fn gateway(place: &mut Validator, policy: &Policy) {
    place.require(
        policy.matches().next().is_some(),
        &["routes"],
        "add at least one route",
    );
    let named = (policy.state_dir.as_ref()).is_none_or(|path| !path.as_os_str().is_empty());
    place.require(named, &["state_dir"], "name a folder, or leave it out");
    let (listen, limits) = (policy.listen.0, &policy.limits);
    let apart = listen != policy.admin.listen.0 || listen.port() == 0;
    place.require(apart, &["admin", "listen"], "must differ from `listen`");
    if policy
        .workers
        .is_some_and(|workers| workers.get() > MAX_WORKERS)
    {
        place.report(&["workers"], format!("must be at most {MAX_WORKERS}"));
    }
    let can_run = limits.memory.is_none_or(|memory| memory >= Size::mib(64));
    place.require(can_run, &["limits", "memory"], "must be at least 64MiB");
    let header_fits = (Size::kib(8)..=Size::mib(1)).contains(&limits.header_size);
    place.require(
        header_fits,
        &["limits", "header_size"],
        "must be from 8KiB to 1MiB",
    );
    for (key, time) in [
        ("header_time", limits.header_time),
        ("idle_connection", limits.idle_connection),
        ("stalled_body", limits.stalled_body),
        ("idle_tunnel", limits.idle_tunnel),
    ] {
        place.require(!time.0.is_zero(), &["limits", key], "must be above 0");
    }
}

fn edge(place: &mut Validator, policy: &Policy) {
    let certified = policy.tls.as_ref().is_none_or(|all| !all.is_empty());
    place.require(
        certified,
        &["tls"],
        "add at least one `{ cert, key }`, or remove `tls`",
    );
    place.require(
        !policy.proxy_protocol || !policy.trusted_proxies.is_empty(),
        &["proxy_protocol"],
        "list the load balancer in `trusted_proxies`, since every other peer is closed",
    );
    if let Some(plain) = policy.redirect_http {
        let keys = ["redirect_http"];
        place.require(
            policy.tls.is_some(),
            &keys,
            "needs `tls`, for the port that it redirects to",
        );
        let apart = plain.0.port() == 0 || ![policy.listen, policy.admin.listen].contains(&plain);
        place.require(apart, &keys, "must differ from `listen` and `admin.listen`");
    }
}

fn conditions(place: &mut Validator, spec: &Match) {
    place.require(
        !spec.path.is_empty(),
        &["match", "path"],
        "add a path; `/**` is every path",
    );
    // A cookie's name is spelt as a header's is.
    for name in spec
        .cookies
        .keys()
        .filter(|it| it.parse::<Header>().is_err())
    {
        let message = format!("`{}` is not a cookie's name", name.escape_debug());
        place.report(&["match", "cookies"], message);
    }
}

fn upstream(place: &mut Validator, spec: &Upstream) {
    place.require(
        !spec.servers.is_empty(),
        &["servers"],
        "add at least one server",
    );
    place.require(
        !spec.connect_timeout.0.is_zero(),
        &["connect_timeout"],
        "must be above 0",
    );
    let idle = |server: &Server| server.weight == Some(0);
    let serves = spec.servers.is_empty() || !spec.servers.iter().all(idle);
    place.require(
        serves,
        &["servers"],
        "give at least one server a weight above 0",
    );
    if let Some(health) = &spec.health {
        let one_kind = health.path.is_some() != health.grpc;
        place.require(
            one_kind,
            &["health"],
            "needs either a `path` or `grpc: true`",
        );
        let named = health.grpc || health.service.is_none();
        place.require(named, &["health", "service"], "needs `grpc: true`");
        let paced = health.interval.0 >= Health::MIN_INTERVAL;
        place.require(paced, &["health", "interval"], "must be at least 100ms");
    }
    let paired = spec.tls.cert.is_some() == spec.tls.key.is_some();
    place.require(paired, &["tls"], "`cert` and `key` go together");
    let used = spec.tls == UpstreamTls::default() || spec.origins().all(|server| server.tls);
    place.require(used, &["tls"], "needs every server to start with https://");
    bulkhead(place, spec.bulkhead.as_ref());
}

fn bulkhead(place: &mut Validator, spec: Option<&Bulkhead>) {
    let pointless = spec
        .is_some_and(|spec| spec.queue == 0 && spec.max_wait.is_some_and(|wait| !wait.0.is_zero()));
    place.require(
        !pointless,
        &["bulkhead", "max_wait"],
        "nothing waits without a `queue`; add one, or remove `max_wait`",
    );
}

fn route(place: &mut Validator, spec: &Route, policy: &Policy) {
    place.upstream_exists(&["upstream"], &spec.upstream, policy);
    place.require(
        !spec.timeout.0.is_zero(),
        &["timeout"],
        "must be above 0; `none` is no limit",
    );
    bulkhead(place, spec.bulkhead.as_ref());
    if let Some(switch) = &spec.switch {
        place.name(&["switch"], switch);
    }
    if let Some(rewrite) = &spec.rewrite {
        let alone = spec.strip_prefix.is_none();
        place.require(
            alone,
            &["rewrite"],
            "use either `rewrite` or `strip_prefix`",
        );
        for part in rewrite.parts() {
            template(place, &["rewrite"], part, spec);
        }
    }
    if let Some(Prefix::Path(prefix)) = &spec.strip_prefix {
        for path in spec.matches.path.iter() {
            if !path.segments.starts_with(&prefix.segments) {
                place.report(
                    &["strip_prefix"],
                    format!("`{path}` does not start with `{prefix}`"),
                );
            }
        }
    }
}

/// A rewritten path can only use what every matched path captures.
fn template(place: &mut Validator, keys: &[&str], template: &PathPattern, route: &Route) {
    for path in route.matches.path.iter() {
        if let Some(missing) = template.lacks(path) {
            place.report(keys, missing);
        }
    }
}

fn core_promise(place: &mut Validator, spec: &Route) {
    let refusing = [
        ("fallback", !spec.fallback.is_empty()),
        ("bulkhead", spec.bulkhead.is_some()),
        ("rate_limit", spec.rate_limit.is_some()),
        ("priority", spec.priority.is_some()),
        ("switch", spec.switch.is_some()),
    ];
    let misplaced = spec.over_capacity == OverCapacity::Queue && spec.class != Class::Core;
    place.require(
        !misplaced,
        &["over_capacity"],
        "is for core routes; auxiliary requests always wait briefly",
    );
    for (key, present) in refusing {
        if present && spec.class == Class::Core {
            let message = format!(
                "a core route is always forwarded, so it has no `{key}`; remove it, or use `class: auxiliary` with `priority: high`"
            );
            place.report(&[key], message);
        }
    }
}

fn fallbacks(place: &mut Validator, spec: &Route, policy: &Policy) {
    for (index, fallback) in spec.fallback.iter().enumerate() {
        let at = index.to_string();
        let earlier = &spec.fallback[..index];
        match fallback {
            Fallback::Static(answer) => {
                let keys = ["fallback", &at, "static"];
                let last = index + 1 == spec.fallback.len();
                place.require(last, &keys, "`static` always answers, so put it last");
                fixed_answer(place, &keys, answer);
            }
            Fallback::Cached(_) => {
                let first = !earlier
                    .iter()
                    .any(|other| matches!(other, Fallback::Cached(_)));
                place.require(
                    first,
                    &["fallback", &at],
                    "a route has one `cached` fallback",
                );
            }
            Fallback::Upstream(alternate) => {
                let keys = ["fallback", &at, "upstream"];
                place.upstream_exists(&keys, &alternate.name, policy);
                if let Some(path) = &alternate.path {
                    template(place, &keys, path, spec);
                }
            }
            Fallback::Defer(_) => {
                let first = !earlier.contains(fallback);
                place.require(
                    first,
                    &["fallback", &at],
                    "a route has one `defer` fallback",
                );
            }
        }
    }
}

fn fixed_answer(place: &mut Validator, keys: &[&str], answer: &Static) {
    /// Set by the gateway: one frames the body, and the other keeps it out of caches.
    const RESERVED: [&str; 2] = ["content-length", "cache-control"];
    let one = answer.body.is_none() || answer.file.is_none();
    place.require(one, keys, "use either `body` or `file`");
    let has_body = answer.file.is_some() || answer.body.as_ref().is_some_and(|it| !it.is_empty());
    if has_body && let Some(why) = answer.status.why_no_body() {
        place.report(keys, why);
    }
    for name in answer.headers.keys() {
        if name.stops_at_gateway() || RESERVED.contains(&name.0.as_str()) {
            place.report(keys, format!("the gateway sets `{}` itself", name.0));
        }
    }
}
