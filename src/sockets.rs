//! The core promise at the level of file descriptors.
//!
//! An auxiliary request holds up to two sockets, and such requests may together hold three
//! quarters of the descriptors. Whatever else is open is either core or idle, and idle or stalled
//! clients give way as soon as less than an eighth is free. So there is always room for a core request.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use crate::budget::{Budget, Share};
use crate::memory::Memory;
use crate::policy::{Limits, Priority};

/// Who holds the process's descriptors.
pub struct Sockets {
    /// Descriptors that clients and upstreams may use.
    usable: usize,
    /// All sockets.
    pub open: Arc<Budget>,
    /// Client connections.
    pub clients: Arc<Budget>,
    /// Auxiliary requests, from admission to the end of their body or tunnel.
    pub auxiliary: Arc<Budget>,
    /// Auxiliary tunnels.
    pub tunnels: Arc<Budget>,
    /// What their buffers come out of.
    pub memory: Arc<Memory>,
}

impl Sockets {
    /// Raises the soft descriptor limit to the hard one, and sets aside what the runtimes, the
    /// admin port, the stores and the exporters need.
    pub fn new(workers: usize) -> std::io::Result<Self> {
        let limit = usize::try_from(rlimit::increase_nofile_limit(u64::MAX)?).unwrap_or(usize::MAX);
        let reserved = (128 + 4 * workers).min(limit / 2);
        let usable = limit - reserved;
        let open = Arc::<Budget>::default();
        open.set_limit(usable - usable / 8);
        Ok(Self {
            usable,
            open,
            clients: Arc::default(),
            auxiliary: Arc::default(),
            tunnels: Arc::default(),
            memory: Memory::new(),
        })
    }

    /// Applies the policy's limits.
    pub fn configure(&self, limits: &Limits) {
        self.memory.configure(limits);
        let connections = limits.connections.get() as usize;
        self.clients.set_limit(connections);
        let auxiliary = (3 * connections / 4).min(self.usable / 8 * 3).max(1);
        self.auxiliary.set_limit(auxiliary);
        self.tunnels
            .set_limit((limits.tunnels.get() as usize).min(auxiliary.div_ceil(2)));
    }

    /// Counts a socket that is being opened, and makes room for the next.
    pub fn open(&self) -> Share {
        if self.open.is_spent() {
            self.make_room();
        }
        self.open.force(1)
    }

    /// Room for an auxiliary request. Lower priorities leave some for higher ones.
    pub fn for_auxiliary(&self, priority: Priority) -> Option<Share> {
        let eighths_left = match priority {
            Priority::Low => 2,
            Priority::Normal => 1,
            Priority::High => 0,
        };
        let limit = self.auxiliary.limit();
        let (used, allowed) = (self.auxiliary.used(), limit - limit / 8 * eighths_left);
        // A little early, so that stalled clients have gone before this priority is refused.
        if used + 1 >= allowed - allowed / 8 {
            self.auxiliary.ask_back();
        }
        (used < allowed && self.memory.has_room_for(priority)).then(|| self.auxiliary.take(1))?
    }

    /// Whether another client must wait until a connection has been closed.
    pub fn is_full(&self) -> bool {
        self.open.is_spent() || self.clients.is_spent()
    }

    /// Asks every worker to close connections that are idle or stalled.
    pub fn make_room(&self) {
        self.open.ask_back();
    }
}

/// Whether `error` says that the process or the system has no descriptor left.
pub fn ran_out(error: &std::io::Error) -> bool {
    // The same on every Unix, and `ErrorKind` has no stable name for them.
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}

/// Where this machine reaches a listener that is bound to `address`, which may be every interface.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
