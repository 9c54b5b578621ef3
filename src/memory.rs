//! The budget for the whole process's memory.
//!
//! Most buffers belong to libraries, so it is the resident size that is measured. The fuller the
//! budget, the more often that is done, and the more gives way.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::watch;

use crate::policy::{Limits, Priority, Size};

/// The rest of a cgroup's limit is for the kernel, which charges it for the sockets' buffers.
const CGROUP_PERCENT: u64 = 85;
const WITHOUT_CGROUP: Size = Size::mib(2048);
/// The cache, the answers on their way into it, and each class's kept bodies may each take one
/// part in this many, which leaves half for connections.
const STORE_PARTS: u64 = 8;
/// The workers together measure this many times during the work that could use up what is left.
const LOOKS: usize = 16;
/// A worker measures at most once for this many bytes of work.
const LEAST_STEP: usize = 256 << 10;

/// How full the budget is, in percent, when something starts to give way.
#[derive(Clone, Copy)]
pub enum Fill {
    /// Bodies move in small pieces.
    Half = 50,
    /// Idle and stalled clients are closed.
    Tight = 70,
    /// Low routes are refused, and large unfinished heads are not waited for.
    NoLow = 75,
    /// Normal ones too.
    NoNormal = 80,
    /// High ones too, and only small unfinished heads are waited for.
    NoHigh = 85,
    /// Auxiliary requests in progress are cut, and new connections are slowed.
    Brink = 92,
}

/// The process's memory, as last measured.
pub struct Memory {
    limit: AtomicU64,
    resident: AtomicU64,
    /// `resident` in percent of `limit`, which is all that a request reads.
    percent: AtomicUsize,
    system: Mutex<Option<System>>,
    demand: watch::Sender<()>,
}

/// One worker's count of the work that may have taken memory since it last measured.
pub struct MemoryMeter {
    memory: Arc<Memory>,
    workers: usize,
    left: Cell<usize>,
}

impl Memory {
    /// A budget without a limit yet.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            limit: AtomicU64::new(u64::MAX),
            resident: AtomicU64::new(0),
            percent: AtomicUsize::new(0),
            system: Mutex::new(System::new().ok()),
            demand: watch::Sender::default(),
        })
    }

    /// Applies limits that have been through [`fit`].
    pub fn configure(&self, limits: &Limits) {
        let limit = limits.memory.unwrap_or(WITHOUT_CGROUP);
        if self.limit.swap(limit.0, Relaxed) != limit.0 {
            tracing::info!("the memory budget is {limit}");
        }
    }

    /// Whether it is at least that full.
    pub fn is(&self, fill: Fill) -> bool {
        self.percent.load(Relaxed) >= fill as usize
    }

    /// Whether an auxiliary request may start.
    pub fn has_room_for(&self, priority: Priority) -> bool {
        let has_room = !self.is(match priority {
            Priority::Low => Fill::NoLow,
            Priority::Normal => Fill::NoNormal,
            Priority::High => Fill::NoHigh,
        });
        if !has_room {
            self.demand.send_replace(());
        }
        has_room
    }

    /// Changes whenever memory is found to be tight.
    pub fn demand(&self) -> watch::Receiver<()> {
        self.demand.subscribe()
    }

    /// Reads the resident size, unless another thread is doing so.
    pub fn measure(&self) {
        let mut system = self.system.try_lock();
        let system = system.as_mut().and_then(|system| system.as_mut());
        if let Some(resident) = system.and_then(own_process).map(sysinfo::Process::memory) {
            self.resident.store(resident, Relaxed);
            let percent = resident / (self.limit.load(Relaxed) / 100).max(1);
            (self.percent).store(usize::try_from(percent).unwrap_or(usize::MAX), Relaxed);
        }
        if self.is(Fill::Tight) {
            self.demand.send_replace(());
        }
    }
}

/// Runs a rare job that may take much memory, such as a reload. Its thread would otherwise keep
/// what the job has freed.
pub fn handing_back<T>(job: impl FnOnce() -> T) -> T {
    let result = job();
    mimalloc::collect(true);
    result
}

impl MemoryMeter {
    /// The meter of one of `workers`.
    pub fn new(memory: Arc<Memory>, workers: usize) -> Self {
        Self {
            memory,
            workers,
            left: Cell::new(0),
        }
    }

    /// Whether the budget is at least that full.
    pub fn is(&self, fill: Fill) -> bool {
        self.memory.is(fill)
    }

    /// Counts work that may have taken `bytes`. A timer would come too late in a burst.
    pub fn count(&self, bytes: usize) {
        match self.left.get().checked_sub(bytes) {
            Some(left) => self.left.set(left),
            None => self.measure(),
        }
    }

    /// Hands back what this thread freed a while ago, which an idle allocator would keep.
    pub fn tidy(&self) {
        mimalloc::collect(false);
        self.measure();
    }

    /// Hands back all that this thread has freed.
    pub fn purge(&self) {
        mimalloc::collect(true);
        self.measure();
    }

    fn measure(&self) {
        self.memory.measure();
        let Memory {
            limit, resident, ..
        } = &*self.memory;
        let free = limit.load(Relaxed).saturating_sub(resident.load(Relaxed));
        let step = usize::try_from(free).unwrap_or(usize::MAX) / (LOOKS * self.workers);
        self.left.set(step.max(LEAST_STEP));
    }
}

fn own_process(system: &mut System) -> Option<&sysinfo::Process> {
    let pid = Pid::from_u32(std::process::id());
    let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    system.process(pid)
}

/// The limit of the process's cgroup, if that is below the machine's memory.
pub fn cgroup_limit() -> Option<Size> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let machine = system.total_memory();
    let limit = own_process(&mut system)?.cgroup_limits()?.total_memory;
    (limit < machine).then_some(Size(limit))
}

/// Settles the budget, and keeps the stores, which do not give way, within their parts of it.
pub fn fit(limits: &mut Limits, cgroup: Option<Size>) {
    let for_stores = limits
        .cache
        .max(limits.kept_bodies)
        .0
        .saturating_mul(STORE_PARTS);
    let budget = *limits.memory.get_or_insert(match cgroup {
        Some(limit) => Size(limit.0 / 100 * CGROUP_PERCENT),
        None => WITHOUT_CGROUP.max(Size(for_stores)),
    });
    let (part, usual) = (Size(budget.0 / STORE_PARTS), Limits::default());
    for (key, size, usual) in [
        ("cache", &mut limits.cache, usual.cache),
        ("kept_bodies", &mut limits.kept_bodies, usual.kept_bodies),
    ] {
        if *size > part && *size != usual {
            tracing::warn!("`limits.{key}` is lowered to {part}, an eighth of `limits.memory`");
        }
        *size = part.min(*size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_follows_the_policy_then_the_cgroup_and_bounds_the_stores() {
        for (memory, cache, cgroup, expected) in [
            (None, 64, None, (2048, 64)),
            (None, 1024, None, (8192, 1024)),
            (None, 64, Some(1024), (870, 64)),
            (Some(256), 64, Some(1024), (256, 32)),
        ] {
            let mut limits = Limits {
                memory: memory.map(Size::mib),
                cache: Size::mib(cache),
                ..Limits::default()
            };
            fit(&mut limits, cgroup.map(Size::mib));
            assert_eq!(
                (limits.memory.unwrap().0 >> 20, limits.cache.0 >> 20),
                expected
            );
        }
    }
}
