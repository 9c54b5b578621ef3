//! An upstream's endpoints, found by route and shape, and the sums over them.

use foldhash::HashMap;
use slab::Slab;

use super::endpoint::{Endpoint, EndpointLoad};
use super::{EndpointId, Request, RouteId, Seconds};
use crate::admission::shapes::{MAX_ENDPOINTS, Shape, UNUSED};

/// The most endpoints of one upstream, besides one for each route.
const MAX_UPSTREAM_ENDPOINTS: usize = 4096;

#[derive(Debug)]
struct RouteEndpoints {
    /// Whether the upstream is its fallback, which may get a whole flood at once.
    fallback: bool,
    endpoints: HashMap<u64, EndpointId>,
}

/// The short calls of the limit's members, and the calls of auxiliary endpoints with a cap.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub(super) core: EndpointLoad,
    pub(super) auxiliary: EndpointLoad,
    pub(super) capped: u32,
}

impl Sums {
    /// The calls that count against the limit.
    pub(super) fn counted(self) -> u32 {
        self.core.busy + self.auxiliary.busy
    }

    fn apply(&mut self, endpoint: &Endpoint, change: impl Fn(&mut u32, u32)) {
        if endpoint.is_member() {
            let sum = if endpoint.is_core() {
                &mut self.core
            } else {
                &mut self.auxiliary
            };
            change(&mut sum.busy, endpoint.load().busy);
            change(&mut sum.late, endpoint.load().late);
        } else if endpoint.is_alone() {
            change(&mut self.capped, endpoint.busy());
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Endpoints {
    routes: Slab<RouteEndpoints>,
    /// Each with whether it is in `watched`.
    all: Slab<(Endpoint, bool)>,
    /// Those that a tick has to look at.
    watched: Vec<EndpointId>,
    sums: Sums,
}

impl Endpoints {
    pub(super) fn add_route(&mut self, fallback: bool) -> RouteId {
        RouteId(self.routes.insert(RouteEndpoints {
            fallback,
            endpoints: HashMap::default(),
        }))
    }

    /// Removes a route whose endpoints have no users.
    pub(super) fn remove_route(&mut self, RouteId(route): RouteId) {
        for id in self.routes.remove(route).endpoints.into_values() {
            self.remove(id);
        }
    }

    /// The endpoint of a request. Where there is no room for it, and on the way to a fallback, whose
    /// traffic is too sporadic to learn endpoints from, it is the one for all the route's others.
    pub(super) fn arrive(&mut self, request: &Request, now: Seconds) -> EndpointId {
        let route = &self.routes[request.route.0];
        let (fallback, known) = (
            route.fallback,
            route.endpoints.get(&request.shape.id).copied(),
        );
        let other;
        let shape = if known.is_some() || (!fallback && self.make_room(request.route, now)) {
            request.shape
        } else {
            other = Shape::other();
            &other
        };
        let id = known.unwrap_or_else(|| {
            let endpoints = &mut self.routes[request.route.0].endpoints;
            *endpoints.entry(shape.id).or_insert_with(|| {
                let endpoint = Endpoint::new(request.route, shape.clone(), fallback);
                EndpointId(self.all.insert((endpoint, false)))
            })
        });
        self.update(id, |endpoint| endpoint.arrived(shape, request.rank, now));
        id
    }

    pub(super) fn get(&self, id: EndpointId) -> Option<&Endpoint> {
        self.all.get(id.0).map(|(endpoint, _)| endpoint)
    }

    /// The only way to change an endpoint, so that the sums stay right.
    pub(super) fn update<T>(
        &mut self,
        id: EndpointId,
        change: impl FnOnce(&mut Endpoint) -> T,
    ) -> T {
        let (endpoint, watched) = &mut self.all[id.0];
        self.sums.apply(endpoint, |sum, part| *sum -= part);
        let result = change(endpoint);
        self.sums.apply(endpoint, |sum, part| *sum += part);
        if !*watched && endpoint.needs_review() {
            *watched = true;
            self.watched.push(id);
        }
        result
    }

    pub(super) fn update_all(&mut self, mut change: impl FnMut(EndpointId, &mut Endpoint)) {
        for id in self.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.update(id, |endpoint| change(id, endpoint));
        }
    }

    pub(super) fn sums(&self) -> Sums {
        self.sums
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (EndpointId, &Endpoint)> {
        self.all
            .iter()
            .map(|(id, (endpoint, _))| (EndpointId(id), endpoint))
    }

    /// The auxiliary member that asks for the most work.
    pub(super) fn heaviest(&self, now: Seconds) -> Option<&Endpoint> {
        let members = self
            .iter()
            .filter(|(_, it)| it.is_member() && !it.is_core());
        let demands = members.map(|(_, it)| (it.demand(now), it));
        demands.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, it)| it)
    }

    pub(super) fn of_route(&self, route: RouteId) -> impl Iterator<Item = &Endpoint> {
        self.routes[route.0].endpoints.values().map(|id| &self[*id])
    }

    /// Those with a cap or a suspicious alarm.
    pub(super) fn watched(&mut self) -> Vec<EndpointId> {
        self.watched.retain(|id| {
            let (endpoint, watched) = &mut self.all[id.0];
            *watched = endpoint.needs_review();
            *watched
        });
        self.watched.clone()
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.watched.is_empty()
    }

    /// If a table is full, drops the route's least used endpoint that is new or long unused.
    fn make_room(&mut self, route: RouteId, now: Seconds) -> bool {
        let own = &self.routes[route.0].endpoints;
        let room = self.all.len() < MAX_UPSTREAM_ENDPOINTS + self.routes.len();
        if own.is_empty() || (room && own.len() < MAX_ENDPOINTS) {
            return true;
        }
        let spare = own.iter().filter_map(|(shape, id)| {
            let (requests, unused) = self[*id].disuse(now)?;
            let established = self[*id].baseline().is_mature() && unused < UNUSED;
            (!established).then_some((requests, *shape, *id))
        });
        let Some((_, shape, id)) = spare.min() else {
            return false;
        };
        self.routes[route.0].endpoints.remove(&shape);
        self.remove(id);
        true
    }

    fn remove(&mut self, id: EndpointId) {
        if self.all.remove(id.0).1 {
            self.watched.retain(|other| *other != id);
        }
    }
}

impl std::ops::Index<EndpointId> for Endpoints {
    type Output = Endpoint;

    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.all[id.0].0
    }
}
