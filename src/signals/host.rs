//! The CPU and load of the machine, or of the gateway's share of it.

use std::path::Path;
use std::time::Instant;

use sysinfo::System;

use super::cgroup::{Cgroup, CgroupCounters};

/// The host since the reading before. Shares run from 0 to 1, and what is unknown is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostReading {
    /// The share in use of the cgroup's quota, or else of the machine.
    pub cpu: Option<f64>,
    /// The machine's one-minute load average per core.
    pub load: Option<f64>,
    /// The share of time in which some task waited for a CPU.
    pub pressure: Option<f64>,
    /// The share of the cgroup's periods in which it ran out of quota.
    pub throttled: Option<f64>,
}

impl HostReading {
    /// Whether any figure says that there is no CPU to spare.
    pub fn is_short_of_cpu(&self) -> bool {
        self.cpu > Some(0.9)
            || self.load > Some(1.0)
            || self.pressure > Some(0.5)
            || self.throttled > Some(0.1)
    }

    /// Puts the cgroup's figures, from two of its accounts `seconds` apart, over the machine's.
    fn within(
        self,
        before: &CgroupCounters,
        after: &CgroupCounters,
        seconds: f64,
        cores: f64,
    ) -> Self {
        let growth = |of: fn(&CgroupCounters) -> Option<f64>| {
            Some(of(after)? - of(before)?).filter(|growth| *growth >= 0.0)
        };
        let share = |part: f64, whole: f64| {
            if whole > 0.0 {
                (part / whole).min(1.0)
            } else {
                0.0
            }
        };
        let used = growth(|accounts| accounts.used).zip(after.quota);
        let throttled =
            growth(|accounts| accounts.throttled).zip(growth(|accounts| accounts.periods));
        Self {
            cpu: used
                .map(|(used, quota)| share(used, seconds * quota.min(cores)))
                .or(self.cpu),
            load: self.load,
            pressure: growth(|accounts| accounts.waited).map(|waited| share(waited, seconds)),
            throttled: throttled.map(|(throttled, periods)| share(throttled, periods)),
        }
    }
}

/// Takes readings.
pub struct HostSensor {
    system: Option<System>,
    cgroup: Cgroup,
    last: (CgroupCounters, Instant),
}

impl HostSensor {
    /// Starts counting from `now`.
    pub fn new(now: Instant) -> Self {
        let mut system = System::new().ok();
        system.iter_mut().for_each(System::refresh_cpu_usage);
        let cgroup = Cgroup::find(Path::new("/"));
        let last = (cgroup.accounts(), now);
        Self {
            system,
            cgroup,
            last,
        }
    }

    /// Reads a few small files. Leave 200 ms between readings, which sysinfo needs.
    pub fn read(&mut self, now: Instant) -> HostReading {
        self.system.iter_mut().for_each(System::refresh_cpu_usage);
        let system = self
            .system
            .as_ref()
            .filter(|system| !system.cpus().is_empty());
        let cores = system.map(|system| system.cpus().len() as f64);
        let machine = HostReading {
            cpu: system.map(|system| f64::from(system.global_cpu_usage()) / 100.0),
            load: System::load_average()
                .ok()
                .zip(cores)
                .map(|(load, cores)| load.one / cores),
            ..HostReading::default()
        };
        let (before, then) = std::mem::replace(&mut self.last, (self.cgroup.accounts(), now));
        let seconds = now.duration_since(then).as_secs_f64();
        machine.within(
            &before,
            &self.last.0,
            seconds,
            cores.unwrap_or(f64::INFINITY),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_replaces_the_machine_as_the_whole() {
        let at = |seconds: f64| CgroupCounters {
            quota: Some(0.5),
            used: Some(0.375 * seconds),
            periods: Some(10.0 * seconds),
            throttled: Some(5.0 * seconds),
            waited: Some(0.25 * seconds),
        };
        let machine = HostReading {
            cpu: Some(0.01),
            ..HostReading::default()
        };
        let reading = machine.within(&at(4.0), &at(6.0), 2.0, 64.0);
        assert_eq!(
            (reading.cpu, reading.throttled, reading.pressure),
            (Some(0.75), Some(0.5), Some(0.25))
        );
        assert!(reading.is_short_of_cpu());
        let none = CgroupCounters::default();
        assert_eq!(machine.within(&none, &none, 2.0, 64.0), machine);
        assert!(!machine.is_short_of_cpu());
    }
}
