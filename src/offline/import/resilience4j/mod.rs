//! Resilience4j 2.3 and later, as Spring Boot configures it. Instances of one name in different
//! modules become one route.

mod breaker;
mod exceptions;
mod layers;
mod limits;

use std::collections::HashSet;
use std::num::NonZeroU32;

use self::layers::Module;
use super::draft::{Draft, DraftRoute};
use super::report::ReportLines;
use super::tree::ConfigNode;

const MODULES: [&str; 5] = [
    "circuitbreaker",
    "timelimiter",
    "bulkhead",
    "thread-pool-bulkhead",
    "ratelimiter",
];
/// Keys that change no decision, in any module.
const INERT: [&str; 9] = [
    "writableStackTraceEnabled",
    "eventConsumerBufferSize",
    "registerHealthIndicator",
    "allowHealthIndicatorToFail",
    "ignoreClassBindingExceptions",
    "subscribeForEvents",
    "keepAliveDuration",
    "contextPropagators",
    "slidingWindowSynchronizationStrategy",
];

pub(super) struct Library<'a> {
    root: Option<&'a ConfigNode>,
    /// In the order of `MODULES`.
    modules: [Module<'a>; 5],
    cores: Option<NonZeroU32>,
}

impl<'a> Library<'a> {
    pub(super) fn new(config: &'a ConfigNode, cores: Option<NonZeroU32>) -> Self {
        let root = config.child("resilience4j");
        // In the earliest versions the breaker's section had no prefix.
        let unprefixed = |name| {
            config
                .child(name)
                .filter(|node| name == MODULES[0] && node.child("backends").is_some())
        };
        let modules = MODULES.map(|name| Module {
            name,
            node: root
                .and_then(|root| root.child(name))
                .or_else(|| unprefixed(name)),
        });
        Self {
            root,
            modules,
            cores,
        }
    }

    /// Gives `route` the breaker `name` as Spring Cloud makes it: listed or not, and with a time
    /// limit unless that is turned off.
    pub(super) fn guard(
        &self,
        name: &str,
        timed: bool,
        route: &mut DraftRoute,
    ) -> anyhow::Result<()> {
        let [breakers, time_limiters, ..] = self.modules;
        let layers = breakers.layers(name)?;
        if layers.blocks.is_empty() {
            route.notes.note(format!("the files do not configure `{name}`, so these are the library's defaults; Java code or a config server may override them"));
        } else if breakers.instance(name).or(breakers.config(name)).is_none() {
            route.notes.note(format!(
                "no instance is called `{name}`, so it takes configs.default"
            ));
        }
        let converted = breaker::convert(&layers, &mut route.notes)?;
        route.breakers.extend(converted);
        exceptions::set_aside(&layers, &mut route.notes);
        if timed {
            limits::time_limiter(&time_limiters.layers(name)?, route)?;
        }
        self.limit(name, false, route)
    }

    /// Makes a route of each instance that no gateway route has used, and accounts for the rest.
    pub(super) fn import_rest(&self, draft: &mut Draft) -> anyhow::Result<()> {
        let instances = || self.modules.into_iter().flat_map(Module::instances);
        let mut names: Vec<_> = instances().filter(|node| !node.used.get()).collect();
        // Without instances, the application makes its own from the configs as it runs.
        let unattached = instances().next().is_none() && draft.routes.is_empty();
        if unattached {
            names = self.modules.into_iter().flat_map(Module::configs).collect();
        }
        let mut seen = HashSet::new();
        for node in names.into_iter().filter(|node| seen.insert(&node.key)) {
            let route = draft.add_route(&node.key, &node.key);
            let kind = if unattached { "config" } else { "instance" };
            route.comes_from(&format!(
                "the Resilience4j {kind} `{}` in {}",
                node.key, node.file
            ));
            if unattached {
                route.notes.todo("this config is unattached: no instance or route uses it, so copy this route for each call that it should guard");
            }
            self.standalone(&node.key, unattached, route)?;
        }
        let [breakers, ..] = self.modules;
        let defaults = breakers
            .config("default")
            .filter(|config| !config.used.get());
        if let (Some(config), false) = (defaults, draft.has_route("default")) {
            let route = draft.route("default");
            route.comes_from(&format!(
                "the Resilience4j config `default` in {}",
                config.file
            ));
            route.notes.todo("this config is unattached: it applies to breakers that only Java code names, so copy this route for each of them");
            self.breaker("default", route)?;
        }
        self.audit(&mut draft.notes);
        Ok(())
    }

    /// An instance that the application's code calls through.
    fn standalone(
        &self,
        name: &str,
        unattached: bool,
        route: &mut DraftRoute,
    ) -> anyhow::Result<()> {
        let [breakers, time_limiters, ..] = self.modules;
        let guarded = is_listed(breakers, name, unattached);
        if guarded {
            self.breaker(name, route)?;
        }
        if is_listed(time_limiters, name, unattached) {
            limits::time_limiter(&time_limiters.layers(name)?, route)?;
        } else if guarded && time_limiters.config("default").is_some() {
            limits::time_limiter(&time_limiters.layers(name)?, route)?;
            route.notes.approximated("that time limit is configs.default's, which the original applies only if the code uses a time limiter for this call");
        }
        self.limit(name, unattached, route)
    }

    fn breaker(&self, name: &str, route: &mut DraftRoute) -> anyhow::Result<()> {
        let [breakers, ..] = self.modules;
        let layers = breakers.layers(name)?;
        route
            .breakers
            .extend(breaker::convert(&layers, &mut route.notes)?);
        route.statuses = exceptions::convert(&layers, &mut route.notes);
        let is_default = |block: &&ConfigNode| block.key == "default";
        if breakers.config("default").is_some() && !layers.blocks.iter().any(is_default) {
            route.notes.note("a named config does not inherit configs.default since Resilience4j 2.3; for 2.0 to 2.2, add `baseConfig: default` to it and import again");
        }
        Ok(())
    }

    /// A module's `default` is not applied to instances that it does not list: that would limit
    /// calls that the original may leave alone.
    fn limit(&self, name: &str, unattached: bool, route: &mut DraftRoute) -> anyhow::Result<()> {
        let [_, _, bulkheads, pools, rate_limiters] = self.modules;
        if is_listed(bulkheads, name, unattached) {
            limits::bulkhead(&bulkheads.layers(name)?, route)?;
        }
        if is_listed(pools, name, unattached) {
            limits::thread_pool(&pools.layers(name)?, self.cores, route)?;
        }
        if is_listed(rate_limiters, name, unattached) {
            limits::rate_limiter(&rate_limiters.layers(name)?, route)?;
        }
        for module in [bulkheads, pools, rate_limiters] {
            if module.config("default").is_some() && !is_listed(module, name, unattached) {
                let module = module.name;
                route.notes.note(format!("{module}.configs.default is not applied, since that module has no instance `{name}`"));
            }
        }
        if !route.breakers.is_empty() && (route.bulkhead.is_some() || route.rate_limit.is_some()) {
            route.notes.approximated("the original's breaker counts refusals by a bulkhead or rate limiter as failures; here they never count against the upstream");
        }
        Ok(())
    }

    fn audit(&self, notes: &mut ReportLines) {
        let others = ["retry", "scheduled", "micrometer", "timer", "cache"];
        if let Some(root) = self.root {
            notes.audit(
                "resilience4j.",
                root,
                &[&MODULES[..], &others].concat(),
                &[],
            );
            for other in others
                .into_iter()
                .filter(|other| root.child(other).is_some())
            {
                let why = match other {
                    "retry" => {
                        "a request is sent again only where that is safe, and that needs no setting"
                    }
                    _ => "no effect on decisions",
                };
                notes.dropped(format!("resilience4j.{other}: {why}"));
            }
        }
        let keys: [&[&str]; 5] = [
            &breaker::KEYS,
            &["baseConfig", "timeoutDuration", "cancelRunningFuture"],
            &["baseConfig", "maxConcurrentCalls", "maxWaitDuration"],
            &[
                "baseConfig",
                "maxThreadPoolSize",
                "coreThreadPoolSize",
                "queueCapacity",
            ],
            &[
                "baseConfig",
                "limitForPeriod",
                "limitRefreshPeriod",
                "timeoutDuration",
            ],
        ];
        for (module, keys) in self.modules.into_iter().zip(keys) {
            audit_module(module, keys, notes);
        }
    }
}

fn is_listed(module: Module, name: &str, unattached: bool) -> bool {
    module.instance(name).is_some() || (unattached && module.config(name).is_some())
}

fn audit_module(module: Module, keys: &[&str], notes: &mut ReportLines) {
    let Some(node) = module.node else {
        return;
    };
    let (name, order) = (module.name, format!("{}AspectOrder", module.name));
    let groups = [&Module::GROUPS[..], &["configs"]].concat();
    notes.audit(
        &format!("resilience4j.{name}."),
        node,
        &groups,
        &["tags", "metrics", "enabled", &order],
    );
    if node.text("enabled").and_then(super::spring::boolean) == Some(false) {
        notes.todo(format!("resilience4j.{name}.enabled is false, which turns it off in Micronaut but not in Spring; it was imported"));
    }
    for group in groups {
        for block in node.below(group) {
            let place = format!("resilience4j.{name}.{group}.{}", block.key);
            if !block.used.get() {
                notes.dropped(format!("{place}: no imported route uses it"));
            }
            notes.audit(&format!("{place}."), block, keys, &INERT);
            for setting in &block.children {
                let unset = setting.scalar().is_some_and(|text| text.contains("${"));
                if unset && keys.iter().any(|key| setting.is(key)) {
                    notes.dropped(format!(
                        "{place}.{}: its variable has no value, so the inherited or default value was taken",
                        setting.key
                    ));
                }
            }
        }
    }
}
