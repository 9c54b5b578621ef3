//! What a Redis server must do before a write to it counts as kept.

use std::collections::BTreeMap;

use redis::InfoDict;

/// When a write that Redis has acknowledged is on its disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Keeping {
    AtOnce,
    AfterWaitaof,
    Never(String),
}

/// What a server says of itself. Each part is missing where its command is not allowed.
pub(super) struct ServerFacts {
    pub(super) info: Option<InfoDict>,
    pub(super) settings: Option<BTreeMap<String, String>>,
}

impl ServerFacts {
    fn get(&self, name: &str) -> String {
        let value = self.info.as_ref().and_then(|info| info.get(name));
        value.unwrap_or_default()
    }

    pub(super) fn is_replica(&self) -> bool {
        self.get("role") == "slave"
    }

    /// One that is still taking its first copy cannot confirm a write, or take over.
    pub(super) fn has_replicas(&self) -> bool {
        let count: usize = self.get("connected_slaves").parse().unwrap_or(0);
        (0..count).any(|index| self.get(&format!("slave{index}")).contains("state=online"))
    }

    pub(super) fn keeping(&self) -> Keeping {
        let setting = |name| self.settings.as_ref()?.get(name);
        let is = |name, value| setting(name).is_some_and(|it| it == value);
        let needs = |what| format!("Redis could lose deferred requests; it needs {what}");
        let unknown = |what| format!("cannot tell whether Redis keeps deferred requests; {what}");
        let version = self.get("redis_version");
        let mut version = version.split('.').map(|part| part.parse().unwrap_or(0));
        let has_waitaof = (version.next(), version.next()) >= (Some(7), Some(2));
        // None of the queue's keys expires, so the `volatile-*` policies leave them alone.
        Keeping::Never(if self.info.is_none() {
            unknown("allow this user `INFO` (`+info` in its ACL)")
        } else if self.get("maxmemory_policy").starts_with("allkeys") {
            needs("`maxmemory-policy noeviction`")
        } else if self.get("aof_enabled") != "1" {
            needs("`appendonly yes` and `appendfsync always`")
        } else if is("appendfsync", "always") && is("no-appendfsync-on-rewrite", "no") {
            return Keeping::AtOnce;
        } else if has_waitaof && !is("appendfsync", "no") {
            return Keeping::AfterWaitaof;
        } else if setting("appendfsync").is_none() {
            unknown("allow this user `CONFIG GET`, or use Redis 7.2 or later")
        } else {
            needs("`appendfsync always` and `no-appendfsync-on-rewrite no`")
        })
    }
}
