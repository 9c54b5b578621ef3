//! A policy joined to its live state. A reload builds a new snapshot and swaps it in whole; the
//! state itself is found by name in the old one, and so outlives the swap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::{CertificateStatus, Materials};
use crate::clock;
use crate::fallback::cache::{Cache, CacheStore};
use crate::fallback::fixed::Fixed;
use crate::fields::ADDED;
use crate::guards::breakers::Breakers;
use crate::guards::bulkhead::Bulkhead;
use crate::guards::rate_limit::RateLimit;
use crate::guards::shedder::{Lane, Shedder};
use crate::policy::{
    self, Alternate, Cors, Fallback, HeaderEdits, Limits, Mode, PathPattern, Per, Policy,
};
use crate::routing::Router;
use crate::state::{State, Switch};
use crate::telemetry::{Meters, Telemetry};
use crate::upstream::Upstream;

/// The policy in force.
pub struct Snapshot {
    /// The policy itself.
    pub policy: Arc<Policy>,
    /// Finds positions in `routes`, and beyond their end in `responders`.
    pub router: Router,
    /// Whether the policy goes by a header that the gateway adds, such as `X-Forwarded-Proto`.
    pub reads_added_headers: bool,
    /// Ordered by name.
    pub routes: Vec<Arc<Route>>,
    /// The routes that the gateway answers itself, ordered by name.
    pub responders: Vec<Responder>,
    /// The changes to answers that have no route.
    pub response_headers: Option<Arc<HeaderEdits>>,
    pub(super) certificates: Vec<CertificateStatus>,
    /// The instruments of requests that have no route.
    pub unrouted: Arc<Meters>,
    pub(super) upstreams: BTreeMap<String, Backend>,
    /// The cached answers, if any route has that fallback.
    pub store: Option<Arc<CacheStore>>,
}

pub(super) struct Backend {
    pub(super) upstream: Arc<Upstream>,
    pub(super) bulkhead: Option<Arc<Bulkhead>>,
}

/// All that a request needs once it is routed, so that a long one does not pin its snapshot.
pub struct Route {
    /// Its name.
    pub name: String,
    /// Its settings.
    pub spec: policy::Route,
    /// Whether its decisions are acted on.
    pub mode: Mode,
    /// Who its requests are from.
    pub caller: Per,
    /// The settings that all routes share.
    pub common: Arc<Common>,
    /// Its own changes to requests, and the gateway's.
    pub request_headers: Option<HeaderEdits>,
    /// Its own changes to answers, and the gateway's.
    pub response_headers: Option<Arc<HeaderEdits>>,
    /// Its rate limit.
    pub rate_limit: Option<Arc<RateLimit>>,
    /// The same again for preflights, so that a browser's request does not count twice.
    pub preflight_limit: Option<Arc<RateLimit>>,
    /// Its own upstream.
    pub target: Arc<Target>,
    /// What each of `spec.fallback` needs.
    pub fallbacks: Vec<FallbackStep>,
    /// Its instruments.
    pub meters: Arc<Meters>,
    switch: Option<Switch>,
}

/// A route with `respond`.
pub struct Responder {
    /// Its conditions.
    pub matches: policy::Match,
    /// Its answer.
    pub answer: Fixed,
    /// Its own changes to that, and the gateway's.
    pub response_headers: Option<Arc<HeaderEdits>>,
    /// Its instruments.
    pub meters: Arc<Meters>,
}

/// The settings that all routes share.
pub struct Common {
    /// The limits.
    pub limits: Limits,
    /// Who may read the gateway's own answers.
    pub cors: Cors,
}

/// An upstream as one route reaches it, with the guards on the way.
pub struct Target {
    /// The upstream.
    pub upstream: Arc<Upstream>,
    /// The breakers.
    pub breakers: Arc<Breakers>,
    /// The route's bulkhead, then the upstream's.
    pub bulkheads: [Option<Arc<Bulkhead>>; 2],
    /// The way through the controller.
    pub lane: Lane,
    /// The path to ask for, in place of the route's.
    pub template: Option<PathPattern>,
    /// Whether it is a fallback.
    pub is_alternate: bool,
}

/// One fallback.
pub enum FallbackStep {
    /// A fixed answer.
    Static(Box<Fixed>),
    /// An earlier answer.
    Cached(Arc<Cache>),
    /// Another upstream.
    Upstream(Arc<Target>),
    /// The deferred queue.
    Defer,
}

impl Route {
    /// Whether a switch or the level has turned it off.
    pub fn is_off(&self) -> bool {
        self.switch.as_ref().is_some_and(Switch::is_off)
    }

    /// Its cached fallback.
    pub fn cache(&self) -> Option<&Arc<Cache>> {
        self.fallbacks.iter().find_map(|step| match step {
            FallbackStep::Cached(cache) => Some(cache),
            _ => None,
        })
    }
}

impl Snapshot {
    /// The route called `name`.
    pub fn route(&self, name: &str) -> Option<&Arc<Route>> {
        let at = self
            .routes
            .binary_search_by(|route| route.name.as_str().cmp(name));
        at.ok().map(|at| &self.routes[at])
    }
}

/// The parts of a gateway that a snapshot is joined to. They must know the policy already.
pub(super) struct Parts<'a> {
    pub(super) state: &'a State,
    pub(super) telemetry: &'a Arc<Telemetry>,
    pub(super) shedder: &'a Arc<Shedder>,
}

struct Builder<'a> {
    parts: Parts<'a>,
    policy: &'a Policy,
    materials: &'a Materials,
    previous: Option<&'a Snapshot>,
    upstreams: BTreeMap<String, Backend>,
    store: Option<Arc<CacheStore>>,
    common: Arc<Common>,
    now: Instant,
}

pub(super) fn build(
    parts: Parts,
    policy: Arc<Policy>,
    materials: &Materials,
    previous: Option<&Snapshot>,
) -> Snapshot {
    let backend = |(name, spec): (&String, &policy::Upstream)| {
        let old = previous.and_then(|previous| previous.upstreams.get(name));
        let tls = materials.upstream_tls.get(name).cloned();
        let backend = Backend {
            upstream: Upstream::start(
                name,
                spec,
                tls,
                old.map(|old| &old.upstream),
                parts.shedder.roster(name),
                parts.state.events(),
            ),
            bulkhead: spec
                .bulkhead
                .map(|spec| Bulkhead::new(spec, old.and_then(|old| old.bulkhead.as_ref()))),
        };
        (name.clone(), backend)
    };
    let mut builder = Builder {
        upstreams: policy.upstreams.iter().map(backend).collect(),
        parts,
        policy: &policy,
        materials,
        previous,
        store: None,
        common: Arc::new(Common {
            limits: policy.limits.clone(),
            cors: policy.cors.clone(),
        }),
        now: clock::now(),
    };
    let routes = policy
        .routes
        .iter()
        .map(|(name, spec)| Arc::new(builder.route(name, spec, policy.mode_of(spec))));
    let reads_added_headers = policy
        .deciding_headers()
        .any(|name| ADDED.contains(&name.0));
    Snapshot {
        routes: routes.collect(),
        responders: (policy.responders.iter())
            .map(|(name, spec)| builder.responder(name, spec))
            .collect(),
        response_headers: builder.response_headers(&HeaderEdits::default()),
        certificates: materials.presented.clone(),
        router: Router::new(&policy),
        reads_added_headers,
        unrouted: builder.parts.telemetry.unrouted(),
        upstreams: builder.upstreams,
        store: builder.store,
        policy,
    }
}

impl Builder<'_> {
    fn route(&mut self, name: &str, spec: &policy::Route, mode: Mode) -> Route {
        let old = self.previous.and_then(|previous| previous.route(name));
        let request_headers = self.policy.request_headers.with(&spec.request_headers);
        let spec = policy::Route {
            mode: Some(mode),
            request_headers: request_headers.clone().unwrap_or_default(),
            ..spec.clone()
        };
        let backend = &self.upstreams[&*spec.upstream];
        let old_bulkhead = old.and_then(|old| old.target.bulkheads[0].as_ref());
        let old_breakers = old.map(|old| &old.target.breakers);
        let lane = self.parts.shedder.lane(name, None);
        let target = Arc::new(Target {
            upstream: backend.upstream.clone(),
            breakers: Breakers::new(
                name,
                &spec,
                &lane,
                old_breakers,
                self.parts.state.events(),
                self.now,
            ),
            bulkheads: [
                spec.bulkhead.map(|spec| Bulkhead::new(spec, old_bulkhead)),
                backend.bulkhead.clone(),
            ],
            lane,
            template: None,
            is_alternate: false,
        });
        let step = |(index, fallback): (usize, &Fallback)| match fallback {
            Fallback::Static(answer) => FallbackStep::Static(Box::new(Fixed::new(
                answer,
                self.materials.bodies.get(name).cloned(),
            ))),
            Fallback::Cached(cached) => FallbackStep::Cached(Cache::new(
                name,
                &spec,
                cached,
                self.store(),
                old.and_then(|old| old.cache()),
            )),
            Fallback::Upstream(alternate) => {
                FallbackStep::Upstream(self.alternate(name, &spec, index, alternate))
            }
            Fallback::Defer(_) => FallbackStep::Defer,
        };
        let fallbacks = spec.fallback.iter().enumerate().map(step).collect();
        let limit = |old| {
            (spec.rate_limit.as_ref())
                .map(|limit| RateLimit::new(limit, &self.common.limits, old, self.now))
        };
        Route {
            name: name.to_owned(),
            mode,
            caller: spec
                .caller
                .as_ref()
                .or(self.policy.caller.as_ref())
                .cloned()
                .unwrap_or(Per::ClientIp),
            common: self.common.clone(),
            request_headers,
            response_headers: self.response_headers(&spec.response_headers),
            rate_limit: limit(old.and_then(|old| old.rate_limit.as_ref())),
            preflight_limit: limit(old.and_then(|old| old.preflight_limit.as_ref())),
            target,
            fallbacks,
            meters: self.parts.telemetry.route(name, &spec),
            switch: spec
                .effective_switch(name)
                .map(|switch| self.parts.state.switch(switch)),
            spec,
        }
    }

    fn responder(&self, name: &str, spec: &policy::Responder) -> Responder {
        Responder {
            matches: spec.matches.clone(),
            answer: Fixed::new(&spec.respond.as_static(), None),
            response_headers: self.response_headers(&spec.response_headers),
            meters: self.parts.telemetry.responder(name),
        }
    }

    fn response_headers(&self, own: &HeaderEdits) -> Option<Arc<HeaderEdits>> {
        self.policy.response_headers.with(own).map(Arc::new)
    }

    /// A fallback upstream has the default breaker, so that one that is down is not waited for.
    fn alternate(
        &self,
        name: &str,
        spec: &policy::Route,
        index: usize,
        alternate: &Alternate,
    ) -> Arc<Target> {
        let backend = &self.upstreams[&*alternate.name];
        let old_step = self
            .previous
            .and_then(|previous| previous.route(name)?.fallbacks.get(index));
        let old_breakers = match old_step {
            Some(FallbackStep::Upstream(old)) if old.upstream.name == backend.upstream.name => {
                Some(&old.breakers)
            }
            _ => None,
        };
        let subject = format!("{name} (fallback {})", alternate.name);
        let spec = policy::Route {
            breakers: None,
            ..spec.clone()
        };
        let lane = self.parts.shedder.lane(name, Some(index));
        Arc::new(Target {
            upstream: backend.upstream.clone(),
            breakers: Breakers::new(
                &subject,
                &spec,
                &lane,
                old_breakers,
                self.parts.state.events(),
                self.now,
            ),
            bulkheads: [None, backend.bulkhead.clone()],
            lane,
            template: alternate.path.clone(),
            is_alternate: true,
        })
    }

    fn store(&mut self) -> &Arc<CacheStore> {
        let old = self.previous.and_then(|previous| previous.store.as_ref());
        self.store.get_or_insert_with(|| {
            CacheStore::new(&self.common.limits, old, self.parts.state.events())
        })
    }
}
