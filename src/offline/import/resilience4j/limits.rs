//! Resilience4j's time limiter, bulkheads and rate limiter.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::ensure;

use super::layers::Layers;
use crate::offline::bulkhead_text;
use crate::offline::import::draft::{DraftRateLimit, DraftRoute};
use crate::policy::{Bulkhead, Rate, Time};

/// Stands in for a queue that only time bounds.
const LONG_QUEUE: u32 = 1000;
/// Stands in for the processors of a machine that is not known.
const ASSUMED_CORES: u32 = 8;

pub(super) fn time_limiter(layers: &Layers, route: &mut DraftRoute) -> anyhow::Result<()> {
    let limit = layers.duration("timeoutDuration", Duration::from_millis(1))?;
    let limit = limit.map_or(Time::secs(1), Time);
    let said = layers.said("timeoutDuration", "1s");
    (route.notes).exact(format!(
        "timelimiter {said} -> timeout: {}",
        limit.spelled()
    ));
    if layers.node("cancelRunningFuture").is_some() && !layers.flag("cancelRunningFuture")? {
        (route.notes)
            .dropped("cancelRunningFuture false: a call that times out is always cancelled");
    } else if layers.node("cancelRunningFuture").is_some() {
        (route.notes).exact("cancelRunningFuture true -> a call that times out is cancelled");
    }
    route.limit_time(limit.0);
    Ok(())
}

pub(super) fn bulkhead(layers: &Layers, route: &mut DraftRoute) -> anyhow::Result<()> {
    let places = layers.count("maxConcurrentCalls", 1)?.unwrap_or(25);
    let wait = layers.duration("maxWaitDuration", Duration::ZERO)?;
    let wait = wait.filter(|wait| !wait.is_zero()).map(Time);
    let bulkhead = Bulkhead {
        max_in_flight: NonZeroU32::new(places).unwrap_or(NonZeroU32::MIN),
        queue: wait.map_or(0, |_| LONG_QUEUE),
        max_wait: wait,
    };
    let text = format!(
        "{}, {} -> bulkhead: {}",
        layers.said("maxConcurrentCalls", "25"),
        layers.said("maxWaitDuration", "0"),
        bulkhead_text(bulkhead)
    );
    match wait {
        Some(_) => (route.notes).approximated(format!("{text}; the original's queue has no size")),
        None => route.notes.exact(text),
    }
    route.bulkhead = Some(bulkhead);
    Ok(())
}

pub(super) fn thread_pool(
    layers: &Layers,
    cores: Option<NonZeroU32>,
    route: &mut DraftRoute,
) -> anyhow::Result<()> {
    if route.bulkhead.is_some() {
        (route.notes)
            .dropped("thread-pool-bulkhead: a route has one bulkhead, and the semaphore was taken");
        return Ok(());
    }
    // A size of 0 or less means that it is not set.
    let size = |key| {
        let size = layers.get(key, "a whole number", |text| text.parse::<i32>().ok())?;
        anyhow::Ok(size.and_then(|size| NonZeroU32::new(size.try_into().ok()?)))
    };
    let (most, core) = (size("maxThreadPoolSize")?, size("coreThreadPoolSize")?);
    ensure!(
        most.is_none() || most >= core,
        "{}: maxThreadPoolSize is below coreThreadPoolSize",
        layers.place
    );
    let threads = most.or(cores).or_else(|| {
        route.notes.todo(format!("the thread pool's size is the machine's cores, taken to be {ASSUMED_CORES}; give them with --cores"));
        NonZeroU32::new(ASSUMED_CORES)
    });
    let bulkhead = Bulkhead {
        max_in_flight: threads.max(core).unwrap_or(NonZeroU32::MIN),
        queue: layers.count("queueCapacity", 0)?.unwrap_or(100),
        max_wait: None,
    };
    route.notes.approximated(format!(
        "{}, {}, {} -> bulkhead: {}; all places are used before the queue, where a call waits at most the route's timeout",
        layers.said("maxThreadPoolSize", "the cores"),
        layers.said("coreThreadPoolSize", "the cores less one"),
        layers.said("queueCapacity", "100"),
        bulkhead_text(bulkhead)
    ));
    route.bulkhead = Some(bulkhead);
    Ok(())
}

pub(super) fn rate_limiter(layers: &Layers, route: &mut DraftRoute) -> anyhow::Result<()> {
    let count = layers.count("limitForPeriod", 1)?.unwrap_or(50);
    let period = layers.duration("limitRefreshPeriod", Duration::from_nanos(1))?;
    let wait = layers.duration("timeoutDuration", Duration::ZERO)?;
    let said = format!(
        "{}, {}",
        layers.said("limitForPeriod", "50"),
        layers.said("limitRefreshPeriod", "500ns")
    );
    let rate = Rate {
        count: NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN),
        period: period.unwrap_or(Duration::from_nanos(500)),
    };
    if rate.period < Duration::from_micros(1) || rate.per_second() > 1e8 {
        (route.notes).ignored(format!(
            "{said}: millions of calls a second, so the original limits nothing"
        ));
        return Ok(());
    }
    let limit = DraftRateLimit {
        rate,
        burst: count,
        per: None,
    };
    route.notes.approximated(format!(
        "{said} -> rate_limit: {}; permits return evenly, not all at the start of a period",
        limit.text()
    ));
    let said = layers.said("timeoutDuration", "5s");
    match wait.unwrap_or(Duration::from_secs(5)) {
        Duration::ZERO => {
            (route.notes).exact(format!("ratelimiter {said} -> no waiting for a permit"));
        }
        wait => route.notes.dropped(format!(
            "ratelimiter {said}: a call over the limit gets 429 at once, and does not wait {}",
            Time(wait).spelled()
        )),
    }
    route.rate_limit = Some(limit);
    Ok(())
}
