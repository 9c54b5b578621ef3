//! The tasks that the process cannot do without. A gateway that has lost one would look healthy
//! while it served wrongly or not at all, so it stops, and its supervisor starts another.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use futures_util::FutureExt;
use tokio::sync::watch;

/// The cause of the first death.
static DEATH: LazyLock<watch::Sender<Option<String>>> = LazyLock::new(watch::Sender::default);

/// Runs a task that may finish, but must not panic.
pub async fn guard(name: &str, task: impl Future<Output = ()>) {
    if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
        report(format!("{name} failed: {}", message(&*panic)));
    }
}

/// Runs a task that must go on for as long as its runtime does.
pub async fn keep(name: &str, task: impl Future<Output = ()>) {
    guard(name, task).await;
    report(format!("{name} ended by itself"));
}

/// Waits until one of those tasks has died, and returns the cause.
pub async fn death() -> anyhow::Error {
    let cause = DEATH
        .subscribe()
        .wait_for(Option::is_some)
        .await
        .map(|it| it.clone());
    anyhow::Error::msg(cause.ok().flatten().unwrap_or_default())
}

fn report(cause: String) {
    DEATH.send_modify(|first| _ = first.get_or_insert(cause));
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("a panic")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_death_is_told_with_its_cause() {
        guard("the acceptor", async {}).await;
        assert!(death().now_or_never().is_none());
        let index = 1;
        guard("worker-1", async { panic!("no entry {index}") }).await;
        keep("reloading", async {}).await;
        assert_eq!(death().await.to_string(), "worker-1 failed: no entry 1");
    }
}
