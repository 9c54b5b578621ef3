//! What whoever is on call should read first. `status` and the console show these same sentences.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{RouteStatus, Status};
use crate::findings::Verdict;
use crate::guards::shedder::HeldBack;
use crate::state::{Backlog, Presence, Signature};

/// The share of an auxiliary route's requests that must fail for that to be news.
const FAILING: f64 = 0.1;
/// Deferred requests that have waited this many seconds are a backlog.
const BACKLOG: f64 = 60.0;

/// Of routes with the same trouble, this many get a sentence each, and the rest are only named.
const TOLD_IN_FULL: usize = 3;

/// How much a notice matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    /// Something is broken.
    Bad,
    /// Something is degraded, or soon will be.
    Warn,
    /// An operator has ordered it.
    Planned,
}

/// One thing that needs attention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// How much it matters.
    pub tone: Tone,
    /// What it is, to be followed by a colon and the `names` if there are any.
    pub text: String,
    /// The routes, servers or callers that it is about.
    pub names: Vec<String>,
}

impl Tone {
    pub(super) fn of(self, text: impl Into<String>) -> Notice {
        Notice {
            tone: self,
            text: text.into(),
            names: Vec::new(),
        }
    }

    /// A notice for each of the first routes that are `told` of, and one that lists the `rest`.
    pub(super) fn each<'a>(
        self,
        told: impl IntoIterator<Item = (&'a String, String)>,
        rest: &str,
    ) -> Vec<Notice> {
        let mut told = told.into_iter();
        let first = told.by_ref().take(TOLD_IN_FULL);
        let mut notices: Vec<_> = first.map(|(_, text)| self.of(text)).collect();
        notices.extend(self.listing(rest, told.map(|(name, _)| name)));
        notices
    }

    /// A notice about `names`, unless there are none.
    pub(super) fn listing(
        self,
        text: impl Into<String>,
        names: impl IntoIterator<Item: Into<String>>,
    ) -> Option<Notice> {
        let names: Vec<_> = names.into_iter().map(Into::into).collect();
        (!names.is_empty()).then(|| Notice {
            names,
            ..self.of(text)
        })
    }
}

/// The troubles of the processes themselves. One that only some have says which.
pub(super) fn of_processes(own: &Status, others: &[Status], now: Timestamp) -> Vec<Notice> {
    let mut found = Vec::<(Notice, Vec<&str>)>::new();
    for status in [own].into_iter().chain(others) {
        for notice in of_process(status, now) {
            match found.iter_mut().find(|(known, _)| *known == notice) {
                Some((_, replicas)) => replicas.push(&status.state.replica),
                None => found.push((notice, vec![&status.state.replica])),
            }
        }
    }
    let placed = found.into_iter().map(|(mut notice, replicas)| {
        if replicas.len() <= others.len() {
            notice.text = format!("on {}, {}", replicas.join(" and "), notice.text);
        }
        notice
    });
    placed.collect()
}

fn of_process(status: &Status, now: Timestamp) -> impl Iterator<Item = Notice> {
    let Status { policy, state, .. } = status;
    let because = |tone: Tone, what: &str, why: Option<&String>| {
        why.map(|why| tone.of(format!("{what}: {why}")))
    };
    let rejected = "the policy file was rejected, and the previous one is still in force";
    let swamped = status
        .overload
        .signals
        .swamped
        .map(|cause| cause.to_string());
    let queue_error = state
        .deferred
        .as_ref()
        .and_then(|queue| queue.error.as_ref());
    let notices = [
        (!status.ready).then(|| Tone::Warn.of("the gateway is shutting down")),
        because(Tone::Bad, rejected, policy.error.as_ref()),
        Tone::Warn.listing("changed, but in force only after a restart", &policy.needs_restart),
        because(Tone::Warn, "the gateway itself is behind, and sheds", swamped.as_ref()),
        because(Tone::Bad, "switches and events are not being saved", state.storage_error.as_ref()),
        because(Tone::Warn, "the history is not being saved", state.history_error.as_ref()),
        because(Tone::Bad, "requests cannot be deferred", queue_error),
        (state.cluster.as_ref()).and_then(|cluster| Some(Tone::Bad.of(cluster.error.as_ref()?))),
        status.unlisted_proxy.map(|peer| {
            Tone::Warn.of(format!(
                "most requests come with forwarding headers from {peer}, which is not in \
                 `trusted_proxies`, so its clients count as one caller and `X-Forwarded-Proto` is replaced"
            ))
        }),
    ];
    let expiring = status
        .certificates
        .iter()
        .filter_map(move |it| it.warning(now));
    notices
        .into_iter()
        .flatten()
        .chain(expiring.map(|text| Tone::Warn.of(text)))
}

/// What is wrong with routes and upstreams, apart from what is being refused.
pub(super) fn of_traffic(status: &Status) -> Vec<Notice> {
    let mut notices = Vec::new();
    // Being over capacity is told of for the upstream.
    for verdict in Verdict::ALL
        .into_iter()
        .rev()
        .filter(|it| *it != Verdict::OverCapacity)
    {
        let told = status
            .routes
            .iter()
            .filter_map(|RouteStatus { name, core, .. }| {
                let why = core
                    .as_ref()
                    .filter(|it| it.verdict == verdict)?
                    .why
                    .as_ref()?;
                Some((name, verdict.sentence(name, why)))
            });
        notices.extend(Tone::Bad.each(told, "likewise the core routes"));
    }
    for (name, upstream) in &status.overload.upstreams {
        // Calls that get no answer at all pile up too, and more capacity would not help them.
        let hangs = |RouteStatus {
                         core,
                         traffic,
                         upstream,
                         ..
                     }: &RouteStatus| {
            upstream == name
                && traffic.recent.admitted <= traffic.recent.abandoned + traffic.recent.failed
                && core
                    .as_ref()
                    .is_some_and(|it| it.verdict == Verdict::Hanging)
        };
        if upstream.core_over_capacity && !status.routes.iter().any(hangs) {
            notices
                .push(Tone::Bad.of(format!("core traffic alone is more than `{name}` can take")));
        }
        let callers = upstream.held_back.iter().map(held_back);
        notices.extend(Tone::Warn.listing(format!("held back from `{name}`"), callers));
        let ignored =
            |why| Tone::Warn.of(format!("the load reports of `{name}` are ignored: {why}"));
        notices.extend(upstream.signal_problem.as_ref().map(ignored));
    }
    for (masked, text) in [(false, "failing"), (true, "failing behind a fallback")] {
        let failing = status
            .routes
            .iter()
            .filter(|RouteStatus { core, traffic, .. }| {
                core.is_none()
                    && traffic.recent.failed > FAILING * traffic.rate
                    && masked == (traffic.recent.fallback > 0.0)
            });
        notices.extend(Tone::Bad.listing(text, failing.map(|route| &route.name)));
    }
    let avoided = status.upstreams.iter().flat_map(|upstream| {
        let avoided = upstream.servers.iter().filter(|server| server.ejected);
        avoided.map(|server| format!("{} of {}", server.address, upstream.name))
    });
    notices.extend(Tone::Warn.listing("servers avoided", avoided));
    notices.extend(Tone::Warn.each(
        status.routes.iter().filter_map(empty_cache),
        "likewise the caches of",
    ));
    notices
}

fn held_back(caller: &HeldBack) -> String {
    let key = if caller.by_key { "one key at " } else { "" };
    format!(
        "{key}{} ({:.0} refused/s)",
        caller.address, caller.refused_per_second
    )
}

fn empty_cache(route: &RouteStatus) -> Option<(&String, String)> {
    let cache = route.cache.as_ref().filter(|cache| cache.stored == 0)?;
    let (name, why) = (&route.name, cache.skipped_because.as_ref()?);
    Some((
        name,
        format!("the cached fallback of `{name}` has stored nothing: {why}"),
    ))
}

/// What the replicas share: their list, the deferred queue and the orders.
pub(super) fn of_state(status: &Status) -> Vec<Notice> {
    let Status { state, routes, .. } = status;
    let replicas = state.cluster.iter().flat_map(|cluster| &cluster.replicas);
    let mut notices: Vec<_> = (replicas.filter(|it| it.presence != Presence::Live))
        .map(|it| Tone::Bad.of(format!("the replica {} has stopped reporting", it.name)))
        .collect();
    let backlogs = state.deferred.iter().flat_map(|queue| &queue.routes);
    let dead: u64 = backlogs.clone().map(|backlog| backlog.dead).sum();
    if dead > 0 {
        let text = format!("dead deferred requests: {dead}; see `corelane deferred list --dead`");
        notices.push(Tone::Warn.of(text));
    }
    notices.extend(backlogs.filter_map(|it| backlog(it, routes)));
    // Renaming a route or a switch turns it back on.
    let (used, unused): (Vec<_>, Vec<_>) =
        (state.switches.iter().filter(|it| it.off)).partition(|it| !it.routes.is_empty());
    notices.extend(unused.into_iter().map(|it| {
        Tone::Warn.of(format!(
            "the switch `{}` is off, but no route has it any more; turn it on to forget it",
            it.name
        ))
    }));
    notices.extend(state.level.iter().map(|level| {
        let Signature {
            by, reason, until, ..
        } = &level.order;
        let until = until.map_or_else(String::new, |until| format!(" until {until:.0}"));
        let why = reason
            .as_ref()
            .map_or_else(String::new, |reason| format!(": {reason}"));
        Tone::Planned.of(format!("level {}{until}, set by {by}{why}", level.name))
    }));
    notices.extend(Tone::Planned.listing("switched off", used.into_iter().map(|it| &it.name)));
    notices
}

fn backlog(backlog: &Backlog, routes: &[RouteStatus]) -> Option<Notice> {
    let Backlog {
        route,
        waiting,
        held,
        ..
    } = backlog;
    let oldest = backlog.oldest_seconds.filter(|_| *waiting > 0)?;
    if routes.iter().all(|known| known.name != *route) {
        return Some(Tone::Warn.of(format!(
            "deferred requests wait for `{route}`, which the policy no longer has: {waiting}"
        )));
    }
    (oldest >= BACKLOG || held.is_some()).then(|| {
        let oldest = humantime::format_duration(std::time::Duration::from_secs_f64(oldest.round()));
        let held = held
            .as_ref()
            .map_or_else(String::new, |why| format!("; {why}"));
        Tone::Warn.of(format!(
            "deferred requests wait for `{route}`: {waiting}, the oldest for {oldest}{held}"
        ))
    })
}
