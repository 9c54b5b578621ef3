//! The labels of a route.

use std::sync::Arc;

use crate::policy::{Class, Fallback, Priority, Route};
use crate::reason::FallbackKind;

/// A route as the policy describes it. Every label comes from here, and none from a request.
#[derive(Clone)]
pub(super) struct RouteLabels {
    pub(super) name: Arc<str>,
    /// None for requests that have no route, or one with `respond`.
    pub(super) class: Option<Class>,
    pub(super) priority: Option<Priority>,
    /// Its path pattern, if it has only one.
    pub(super) pattern: Option<Arc<str>>,
    pub(super) has_breakers: bool,
    pub(super) fallbacks: Vec<FallbackKind>,
}

impl RouteLabels {
    pub(super) fn of(name: &str, route: &Route) -> Self {
        Self {
            name: name.into(),
            class: Some(route.class),
            priority: route.effective_priority(),
            pattern: match &*route.matches.path {
                [only] => Some(only.as_str().into()),
                _ => None,
            },
            has_breakers: route.breakers.as_ref().is_none_or(|list| !list.is_empty()),
            fallbacks: route.fallback.iter().map(Fallback::kind).collect(),
        }
    }

    pub(super) fn classless(name: &str) -> Self {
        Self {
            name: name.into(),
            class: None,
            priority: None,
            pattern: None,
            has_breakers: false,
            fallbacks: Vec::new(),
        }
    }

    pub(super) fn is_core(&self) -> bool {
        self.class == Some(Class::Core)
    }

    pub(super) fn class(&self) -> &'static str {
        self.class.map_or("none", Class::as_str)
    }

    /// Core counts as the highest priority, so that one label orders all traffic.
    pub(super) fn priority(&self) -> &'static str {
        self.priority.map_or(self.class(), Priority::as_str)
    }

    pub(super) fn labels(&self) -> [(&'static str, &str); 3] {
        [
            ("class", self.class()),
            ("priority", self.priority()),
            ("route", &self.name),
        ]
    }
}
