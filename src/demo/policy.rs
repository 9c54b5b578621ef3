//! `policies/shop.yaml`, pointed at the built-in shop.

use std::net::SocketAddr;
use std::path::Path;

use figment::Figment;
use figment::providers::{Env, Serialized};

use crate::gateway::Loaded;
use crate::policy::{ENV_PREFIX, Source};

const TEXT: &str = include_str!("../../policies/shop.yaml");
/// The keys that the environment may set. A shell that is set up for a real gateway must not lead
/// the demo into that gateway's state folder or cluster, where it would set levels.
const OVERRIDABLE: [&str; 5] = ["listen", "admin.listen", "workers", "logs", "system"];
/// Reviews pile up for as long as someone leaves them switched off.
const MAX_DEFERRED: &str = "16MiB";

pub(super) fn load(folder: &Path, upstreams: &[(&str, SocketAddr)]) -> anyhow::Result<Loaded> {
    let allowed = Env::prefixed(ENV_PREFIX).split("__").filter(|key| {
        let section = key.as_str().split('.').next().unwrap_or_default();
        (OVERRIDABLE.iter()).any(|it| key == *it || section.eq_ignore_ascii_case(it))
    });
    let mut overrides = Figment::from(allowed)
        .merge(Serialized::default("state_dir", folder))
        .merge(Serialized::default("deferred.max_size", MAX_DEFERRED));
    for (name, address) in upstreams {
        let key = format!("upstreams.{name}.servers");
        overrides = overrides.merge(Serialized::default(&key, [format!("http://{address}")]));
    }
    let source = Source::new("shop.yaml", TEXT);
    let policy = source.policy_with(&overrides)?;
    Ok(Loaded::new(source, policy)?)
}
