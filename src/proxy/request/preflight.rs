//! A browser asks before it sends a request to another origin. If the question is shed, the
//! request is never sent, so the question is routed and classed as the request would be.

use std::sync::Arc;

use http::header::{ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{HeaderMap, Method};

use super::inbound::Inbound;
use super::inbound::MatchedRoute;
use super::refusal::Unforwarded;
use crate::fields::lists;
use crate::gateway::Route;
use crate::gateway::Snapshot;
use crate::policy::Class;
use crate::policy::Match;

impl Inbound {
    /// The method that a preflight asks about.
    fn asks_about(&self) -> Option<Method> {
        let headers = &self.head.headers;
        if self.head.method != Method::OPTIONS
            || self.upload.progress().is_some()
            || !headers.contains_key(ORIGIN)
        {
            return None;
        }
        Method::from_bytes(headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
    }

    /// Finds its route, and notes whether it is a preflight, and for which class.
    pub(super) fn route<'a>(
        &mut self,
        snapshot: &'a Snapshot,
    ) -> Result<MatchedRoute<'a>, Unforwarded> {
        let own = self.find_route(snapshot, &self.head.method, &self.head.headers);
        let asked = self.asks_about();
        let Some(asked) = asked.and_then(|method| self.asked_route(snapshot, &method)) else {
            return own;
        };
        self.preflight = Some(asked.0.spec.class);
        let names_options =
            |own: &Match| own.methods.iter().any(|method| method.0 == Method::OPTIONS);
        match own {
            Ok(own) if names_options(&own.0.spec.matches) => Ok(own),
            Err(Unforwarded::Responder(at)) if names_options(&snapshot.responders[at].matches) => {
                own
            }
            // The policy has left it to the gateway to grant or deny.
            Err(Unforwarded::Refused(_)) if !snapshot.policy.cors.origins.is_empty() => own,
            _ => Ok(asked),
        }
    }

    /// A preflight names the request's headers without their values, so a route that needs such
    /// headers may be meant. A core one is taken first.
    fn asked_route<'a>(&self, snapshot: &'a Snapshot, method: &Method) -> Option<MatchedRoute<'a>> {
        let suited = |route: &Arc<Route>| {
            let headers = self.announced_for(route)?;
            let found = self.find_route(snapshot, method, &headers).ok()?;
            Arc::ptr_eq(found.0, route).then_some(found)
        };
        let plain = self.find_route(snapshot, method, &self.head.headers).ok();
        let candidates = snapshot.routes.iter().filter_map(suited).chain(plain);
        candidates.min_by_key(|(route, _)| route.spec.class != Class::Core)
    }

    /// Its headers, with the values that `route` wants for those that it announces, if any.
    fn announced_for(&self, route: &Route) -> Option<HeaderMap> {
        let (own, mut headers) = (&self.head.headers, None);
        for (name, value) in &route.spec.matches.headers {
            if lists(own, &ACCESS_CONTROL_REQUEST_HEADERS, name.0.as_str()) {
                let headers = headers.get_or_insert_with(|| own.clone());
                headers.insert(&name.0, value.0.clone());
            }
        }
        headers
    }
}
