//! Which stores the queue has, and with which keys. A gateway that defers nothing creates none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use parking_lot::Mutex;

use super::embedded::Embedded;
use super::seal::{KEY_VARIABLE, SealingKey};
use super::shared::SharedStore;
use super::store_handle::StoreHandle;
use super::store_task::QueueStore;
use super::{DeferredQueue, QueueSettings};
use crate::policy::{Policy, Problem};
use crate::state::cluster::RedisTrouble;
use crate::state::{read_secret, secret_from_env};

const FILE: &str = "deferred.redb";
const KEY_FILE: &str = "deferred.key";
/// How long a start waits to learn whether its key is the cluster's.
const KEY_CHECK_WAIT: Duration = Duration::from_secs(2);

/// The key in the environment, if there is one.
pub(in crate::state) fn given_key() -> anyhow::Result<Option<SealingKey>> {
    let secret = secret_from_env(KEY_VARIABLE)?;
    secret
        .map(|it| SealingKey::new(&it, KEY_VARIABLE))
        .transpose()
}

fn key_needed() -> String {
    format!(
        "replicas that `defer` share one queue, so each needs the same key in {KEY_VARIABLE}; `openssl rand -hex 32` makes one"
    )
}

impl DeferredQueue {
    /// Why a reload must not take `policy`: the next start would be refused, perhaps in mid-sale.
    pub fn objection(&self, policy: &Policy) -> Option<Problem> {
        let keyless = self.link.is_some() && policy.cluster.is_some() && self.given_key.is_none();
        let route = QueueSettings::of(policy)
            .routes
            .into_iter()
            .find(|_| keyless)?;
        Some(Problem::new(["routes", &route, "fallback"], key_needed()))
    }

    /// Opens the stores that are needed or hold requests, and fails on any that cannot be read.
    pub(in crate::state) async fn open(&self) -> anyhow::Result<()> {
        let has_file = self.folder.path().join(FILE).try_exists()?;
        let wanted = !self.settings.load().routes.is_empty();
        if wanted
            || if self.link.is_some() {
                self.given_key.is_some()
            } else {
                has_file
            }
        {
            check(&*self.open_main()?).await?;
        }
        if self.link.is_some() && has_file {
            self.open_leftovers().await?;
        }
        Ok(())
    }

    /// Starts the store that takes new requests.
    pub(super) fn open_main(&self) -> anyhow::Result<Arc<StoreHandle>> {
        let store = match (&self.link, self.given_key.clone()) {
            (Some(link), Some(key)) => {
                let shared = SharedStore::new(link.clone(), key.fingerprint.clone());
                StoreHandle::start(self, QueueStore::Shared(Box::new(shared)), key)
            }
            (Some(_), None) => bail!(key_needed()),
            (None, Some(key)) => self.embedded(key),
            (None, None) => self.embedded(self.folder_key(&self.folder.secret(KEY_FILE)?)?),
        };
        Ok(self.main.get_or_init(|| store).clone())
    }

    /// What a gateway accepted before it joined a cluster is still delivered from its folder.
    async fn open_leftovers(&self) -> anyhow::Result<()> {
        let generated = read_secret(&self.folder.path().join(KEY_FILE))?;
        let generated = generated.map(|it| self.folder_key(&it)).transpose()?;
        let mut outcome = Err(anyhow!(
            "{FILE} in the state folder needs its key in {KEY_VARIABLE}"
        ));
        for key in generated.into_iter().chain(self.given_key.clone()) {
            let store = self.embedded(key);
            outcome = check(&store).await;
            if outcome.is_ok() {
                self.leftovers.get_or_init(|| store);
                break;
            }
        }
        outcome
    }

    fn folder_key(&self, secret: &str) -> anyhow::Result<SealingKey> {
        let path = self.folder.path().join(KEY_FILE);
        SealingKey::new(secret, &path.display().to_string())
    }

    fn embedded(&self, key: SealingKey) -> Arc<StoreHandle> {
        let store = Embedded::at(self.folder.path().join(FILE), key.fingerprint.clone());
        StoreHandle::start(self, QueueStore::Embedded(Arc::new(Mutex::new(store))), key)
    }
}

/// Redis may be away at the start, but the state folder may not.
async fn check(store: &StoreHandle) -> anyhow::Result<()> {
    if store.is_shared {
        let _ = tokio::time::timeout(KEY_CHECK_WAIT, store.survey()).await;
    } else {
        store.survey().await;
    }
    match store.view.lock().down.clone() {
        Some(RedisTrouble::Passing(_)) if store.is_shared => Ok(()),
        Some(trouble) => Err(trouble.into()),
        None => Ok(()),
    }
}
