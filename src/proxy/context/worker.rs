//! What the requests and connections of one thread share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use super::retries::Retries;
use crate::gateway::Gateway;
use crate::guards::proxies::Sightings;
use crate::guards::shedder::Pace;
use crate::memory::MemoryMeter;
use crate::upstream::Pool;

pub(crate) struct Worker {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) pool: Pool,
    pub(crate) pace: Arc<Pace>,
    /// Since the last sweep.
    pub(crate) sightings: Cell<Sightings>,
    pub(crate) retries: Retries,
    pub(crate) memory: MemoryMeter,
    pub(crate) tls: Option<TlsAcceptor>,
}

impl Worker {
    pub(crate) fn new(gateway: Arc<Gateway>, tls: Option<TlsAcceptor>) -> Rc<Self> {
        Rc::new(Self {
            pool: Pool::new(gateway.sockets.clone()),
            pace: gateway.shedder.pace(),
            sightings: Cell::default(),
            retries: Retries::default(),
            memory: MemoryMeter::new(gateway.sockets.memory.clone(), gateway.workers),
            tls,
            gateway,
        })
    }
}
