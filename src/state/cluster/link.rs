//! The way to Redis.

use std::time::Duration;

use anyhow::{Context, anyhow};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, RedisError, TlsCertificates};

use crate::policy::{self, Policy};
use crate::state::secret_from_env;

/// The version of what corelane keeps in Redis.
pub(in crate::state) const FORMAT: u32 = 1;
/// How long Redis has to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes connections. It has no `Debug`, since it holds the password.
#[derive(Clone)]
pub(in crate::state) struct RedisLink {
    client: Client,
    /// The server, without credentials.
    pub(super) address: String,
    /// What the cluster's keys start with.
    pub(in crate::state) prefix: String,
}

impl RedisLink {
    pub(in crate::state) fn new(spec: &policy::Cluster, policy: &Policy) -> anyhow::Result<Self> {
        let info = spec.redis.expose().into_connection_info();
        let mut info = info.map_err(|_| anyhow!("cluster.redis: not a URL of a Redis server"))?;
        if info.redis_settings().password().is_none()
            && let Some(password) = secret_from_env("CORELANE_REDIS_PASSWORD")?
        {
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        let client = match &spec.ca {
            None => Client::open(info)?,
            Some(file) => {
                let path = policy.path(file);
                let place = || format!("cluster.ca: cannot use {}", path.display());
                let pem = std::fs::read(&path).with_context(place)?;
                crate::tls::certificates(&pem).with_context(place)?;
                let certificates = TlsCertificates {
                    client_tls: None,
                    root_cert: Some(pem),
                };
                Client::build_with_tls(info, certificates).with_context(place)?
            }
        };
        Ok(Self {
            client,
            address: spec.redis.to_string(),
            prefix: format!("corelane:{{{}}}:", spec.name),
        })
    }

    /// A connection on which each command has `timeout`, after which it may still take effect.
    pub(in crate::state) async fn connect(
        &self,
        timeout: Duration,
    ) -> Result<MultiplexedConnection, RedisError> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(timeout));
        let client = &self.client;
        (client.get_multiplexed_async_connection_with_config(&config)).await
    }

    /// Puts an error in the operator's words.
    pub(in crate::state) fn explain(&self, error: &RedisError) -> RedisTrouble {
        let (address, detail) = (&self.address, error.detail().unwrap_or_default());
        match error.code() {
            Some("CORELANE") => RedisTrouble::Mismatch(format!("Redis at {address} {detail}")),
            Some("NOAUTH") => RedisTrouble::Passing(format!(
                "Redis at {address} wants a password; set CORELANE_REDIS_PASSWORD"
            )),
            Some("WRONGPASS") => RedisTrouble::Passing(format!(
                "Redis at {address} does not accept the user name or password"
            )),
            Some("NOPERM") => RedisTrouble::Passing(format!(
                "the ACL of Redis at {address} does not allow what the gateway needs: {detail}"
            )),
            _ if error.is_timeout() => {
                RedisTrouble::Passing(format!("Redis at {address} does not answer"))
            }
            _ => RedisTrouble::Passing(format!("cannot use Redis at {address}: {error}")),
        }
    }
}

/// Why a store cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::state) enum RedisTrouble {
    /// It may work later, so a gateway starts in spite of it.
    #[error("{0}")]
    Passing(String),
    /// It holds what this gateway cannot read.
    #[error("{0}")]
    Mismatch(String),
}
