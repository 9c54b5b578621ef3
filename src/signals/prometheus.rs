//! Finds a service's utilisation in a page of Prometheus metrics.

/// Why a page gives no utilisation. It never quotes the page.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// None of Spring Boot's figures is there.
    #[error(
        "it has no system_cpu_usage or process_cpu_usage from 0 to 1, and no \
         system_load_average_1m with a system_cpu_count"
    )]
    NoSpringBootMetric,
    /// The figure that the policy names is not there.
    #[error("it has no `{0}` from 0 to 1")]
    NoSuchMetric(String),
}

/// The utilisation in `page`: the gauge called `metric`, or else what Spring Boot exports.
///
/// The load average counts only where there is no CPU figure. In a container it is the whole
/// machine's while the CPU count is the container's, so it would shed for a neighbour's load.
pub fn utilization(page: &str, metric: Option<&str>) -> Result<f64, Unusable> {
    // Rounding takes a saturated CPU a little past 1. Java gives -1 or NaN for "unknown".
    let share = |name| highest(page, name, 1.1);
    if let Some(name) = metric {
        return share(name).ok_or_else(|| Unusable::NoSuchMetric(name.to_owned()));
    }
    let load = || {
        let cores = highest(page, "system_cpu_count", f64::MAX).filter(|cores| *cores >= 1.0)?;
        Some(highest(page, "system_load_average_1m", f64::MAX)? / cores)
    };
    let cpu = ["system_cpu_usage", "process_cpu_usage"]
        .into_iter()
        .filter_map(share);
    cpu.reduce(f64::max)
        .or_else(load)
        .ok_or(Unusable::NoSpringBootMetric)
}

/// The highest value from 0 to `most` among a metric's series.
fn highest(page: &str, name: &str, most: f64) -> Option<f64> {
    let value = |line: &str| {
        let rest = line.trim_start().strip_prefix(name)?;
        let rest = match rest.trim_start().strip_prefix('{') {
            // A label's value may hold a brace, but nothing after the labels does.
            Some(labels) => labels.rsplit_once('}')?.1,
            None => rest.strip_prefix([' ', '\t'])?,
        };
        rest.split_whitespace().next()?.parse().ok()
    };
    let values = page.lines().filter_map(value);
    values
        .filter(|value| (0.0..=most).contains(value))
        .reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spring_boot_needs_no_settings() {
        let page = "# TYPE system_cpu_usage gauge\r\n\
            system_cpu_usage{application=\"a } b\",} 0.25 1700000000\r\n\
            process_cpu_usage 5.0E-1\n\
            process_cpu_usage_peak 1.0\n\
            system_load_average_1m 40.0\nsystem_cpu_count 2.0\n";
        assert_eq!(utilization(page, None), Ok(0.5));
        assert_eq!(utilization(page, Some("process_cpu_usage_peak")), Ok(1.0));
    }

    #[test]
    fn the_load_average_stands_in_for_an_unknown_cpu() {
        let page = "system_cpu_usage NaN\nprocess_cpu_usage -1\n\
            system_load_average_1m 6\nsystem_cpu_count 4\n";
        assert_eq!(utilization(page, None), Ok(1.5));
    }

    #[test]
    fn a_page_without_a_share_is_unusable() {
        for page in [
            "",
            "<html>",
            "system_cpu_usage 97",
            "system_load_average_1m 9",
        ] {
            assert_eq!(utilization(page, None), Err(Unusable::NoSpringBootMetric));
        }
        let problem = utilization("system_cpu_usage 0.5", Some("pool_usage")).unwrap_err();
        assert!(problem.to_string().contains("`pool_usage`"));
    }
}
