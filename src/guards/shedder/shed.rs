//! A refusal by the controller, as a client and a span hear of it.

use std::sync::Arc;
use std::time::Duration;

use crate::admission::overload::{self, Lasting, Signal};

/// Why a request was shed.
#[derive(Clone, Debug)]
pub struct Shed {
    /// The signal that set the limit.
    pub signal: Signal,
    /// The limit.
    pub limit: f64,
    /// The endpoint at fault.
    pub endpoint: Option<Arc<str>>,
}

impl From<overload::ShedGrounds> for Shed {
    fn from(shed: overload::ShedGrounds) -> Self {
        Self {
            signal: shed.cause.signal,
            limit: shed.limit,
            endpoint: shed.endpoint.map(|(_, shape)| shape.text),
        }
    }
}

impl Shed {
    /// When it is worth asking again. It varies, so that those refused together do not return together.
    pub fn retry_after(&self) -> Duration {
        Duration::from_millis(match self.signal.lasting() {
            Lasting::Briefly => fastrand::u64(500..4000),
            Lasting::Long => fastrand::u64(3000..8000),
        })
    }
}
