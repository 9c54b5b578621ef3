//! The CPU accounts of the process's control group, in version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// Counters that only grow, and the quota at the time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct CgroupCounters {
    /// The tightest quota over the group and its ancestors, in cores.
    pub(super) quota: Option<f64>,
    /// Seconds of CPU used by the group that has that quota.
    pub(super) used: Option<f64>,
    /// Its scheduling periods, and those in which it ran out.
    pub(super) periods: Option<f64>,
    pub(super) throttled: Option<f64>,
    /// Seconds in which some task waited for a CPU.
    pub(super) waited: Option<f64>,
}

/// Where the accounts are. Off Linux there are none, and every figure is unknown.
pub(super) struct Cgroup {
    /// The group's folder and its ancestors', innermost first, in each hierarchy.
    unified: Vec<PathBuf>,
    cpu: Vec<PathBuf>,
    cpuacct: Vec<PathBuf>,
    machine_pressure: PathBuf,
}

impl Cgroup {
    /// Finds the group in the file system under `root`.
    pub(super) fn find(root: &Path) -> Self {
        let groups = read(root, "proc/self/cgroup");
        let mounts = read(root, "proc/self/mountinfo");
        let folders = |controller| folders(root, &groups, &mounts, controller).unwrap_or_default();
        Self {
            unified: folders(""),
            cpu: folders("cpu"),
            cpuacct: folders("cpuacct"),
            machine_pressure: root.join("proc/pressure/cpu"),
        }
    }

    /// Reads the accounts. Quotas are read each time, since a pod can be resized in place.
    pub(super) fn accounts(&self) -> CgroupCounters {
        let v2 = self.unified.iter().filter_map(|folder| version_2(folder));
        let v1 = self.cpu.iter().enumerate();
        let v1 = v1.filter_map(|(depth, folder)| version_1(folder, self.cpuacct.get(depth)));
        let cores = |accounts: &CgroupCounters| accounts.quota.unwrap_or(f64::INFINITY);
        let tightest = v2.chain(v1).min_by(|a, b| cores(a).total_cmp(&cores(b)));
        let own = self
            .unified
            .first()
            .map(|folder| folder.join("cpu.pressure"));
        let mut files = own.iter().chain([&self.machine_pressure]);
        CgroupCounters {
            waited: files.find_map(|file| waited(&fs::read_to_string(file).ok()?)),
            ..tightest.unwrap_or_default()
        }
    }
}

/// The folders of one hierarchy; version 2 is the one whose controller is "".
fn folders(root: &Path, groups: &str, mounts: &str, controller: &str) -> Option<Vec<PathBuf>> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        names(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let (place, kind) = line.split_once(" - ")?;
        let wanted = match kind.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => names(options),
            _ => false,
        };
        // A container may have only its own part of the hierarchy mounted.
        let mut place = place.split(' ').skip(3).filter(|_| wanted);
        let below = group.strip_prefix(place.next()?).ok()?;
        let mount = root.join(place.next()?.trim_start_matches('/'));
        Some(below.ancestors().map(|part| mount.join(part)).collect())
    })
}

fn version_2(folder: &Path) -> Option<CgroupCounters> {
    let max = read(folder, "cpu.max");
    let (quota, period) = max.split_once(' ')?;
    let quota = number(quota)? / number(period)?;
    let stat = read(folder, "cpu.stat");
    let used = field(&stat, "usage_usec").map(|micros| micros / 1e6);
    Some(with_quota(quota, used, &stat))
}

fn version_1(folder: &Path, cpuacct: Option<&PathBuf>) -> Option<CgroupCounters> {
    let quota = number(&read(folder, "cpu.cfs_quota_us"))?;
    let quota = quota / number(&read(folder, "cpu.cfs_period_us"))?;
    let nanos = cpuacct.and_then(|folder| number(&read(folder, "cpuacct.usage")));
    Some(with_quota(
        quota,
        nanos.map(|nanos| nanos / 1e9),
        &read(folder, "cpu.stat"),
    ))
}

fn with_quota(quota: f64, used: Option<f64>, stat: &str) -> CgroupCounters {
    CgroupCounters {
        quota: Some(quota),
        used,
        periods: field(stat, "nr_periods"),
        throttled: field(stat, "nr_throttled"),
        waited: None,
    }
}

fn waited(pressure: &str) -> Option<f64> {
    let some = pressure.lines().find(|line| line.starts_with("some"))?;
    Some(number(some.split_once("total=")?.1)? / 1e6)
}

fn field(stat: &str, name: &str) -> Option<f64> {
    stat.lines()
        .find_map(|line| number(line.strip_prefix(name)?.strip_prefix(' ')?))
}

/// A count. The "max" and -1 that mean no quota are none.
fn number(text: &str) -> Option<f64> {
    text.trim().parse::<u64>().ok().map(|count| count as f64)
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accounts(files: &[(&str, &str)]) -> CgroupCounters {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Cgroup::find(root.path()).accounts()
    }

    const HALF_A_CORE: CgroupCounters = CgroupCounters {
        quota: Some(0.5),
        used: Some(3.0),
        periods: Some(80.0),
        throttled: Some(20.0),
        waited: Some(1.5),
    };
    const PRESSURE: &str = "some avg10=1.00 total=1500000\nfull avg10=0.00 total=7\n";

    #[test]
    fn version_2_takes_the_tightest_quota_above_the_process() {
        let found = accounts(&[
            ("proc/self/cgroup", "0::/pod/app\n"),
            (
                "proc/self/mountinfo",
                "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n",
            ),
            ("cg/pod/app/cpu.max", "200000 100000\n"),
            ("cg/pod/app/cpu.pressure", PRESSURE),
            ("cg/pod/cpu.max", "50000 100000\n"),
            (
                "cg/pod/cpu.stat",
                "usage_usec 3000000\nnr_periods 80\nnr_throttled 20\n",
            ),
            ("cg/cpu.max", "max 100000\n"),
        ]);
        assert_eq!(found, HALF_A_CORE);
    }

    #[test]
    fn version_1_is_found_where_a_container_mounts_it() {
        let mounts = "1 0 0:1 /docker/a /set ro - cgroup cgroup rw,cpuset\n\
            2 0 0:2 /docker/a /cg ro - cgroup cgroup rw,cpu,cpuacct\n";
        let found = accounts(&[
            (
                "proc/self/cgroup",
                "3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n",
            ),
            ("proc/self/mountinfo", mounts),
            ("proc/pressure/cpu", PRESSURE),
            ("cg/cpu.cfs_quota_us", "25000\n"),
            ("cg/cpu.cfs_period_us", "50000\n"),
            ("cg/cpu.stat", "nr_periods 80\nnr_throttled 20\n"),
            ("cg/cpuacct.usage", "3000000000\n"),
        ]);
        assert_eq!(found, HALF_A_CORE);
    }

    #[test]
    fn no_quota_and_no_cgroup_are_both_unknown() {
        assert_eq!(accounts(&[]), CgroupCounters::default());
        let unlimited = accounts(&[
            ("proc/self/cgroup", "1:cpu:/\n"),
            (
                "proc/self/mountinfo",
                "2 0 0:2 / /cg rw - cgroup cgroup rw,cpu\n",
            ),
            ("cg/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu.cfs_period_us", "100000\n"),
        ]);
        assert_eq!(unlimited, CgroupCounters::default());
    }
}
