//! `corelane demo`: the real gateway in front of a small shop, beside a copy of the shop that has
//! none, both under the same load.
//!
//! The script changes only the traffic and the shop's health. The gateway is told nothing of it,
//! and every figure shown is what the load's clients measured.

mod catalog;
mod client;
mod director;
mod folder;
mod load;
mod policy;
mod scores;
mod script;
mod shop;
mod view;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;

use self::client::ShopClient;
use self::director::Director;
pub use self::folder::running;
use self::load::Shoppers;
use self::shop::Shop;
use self::view::{DemoView, Links};
use crate::process::Process;
use crate::vitals;

/// No customer is real, so the exit does not wait for an 8-second lookup.
const MAX_DRAIN: Duration = Duration::from_millis(700);

/// Plays the script over and over until `stop`, with the gateway on the current runtime. The shops
/// and their customers run on `town`, so that the gateway has its threads to itself.
pub async fn play(town: &Handle, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let folder = folder::create()?;
    let (guarded, bare) = (Arc::<Shop>::default(), Arc::<Shop>::default());
    let upstreams = [
        ("shop", shop::serve(guarded.router(), town)?),
        ("lite", shop::serve(shop::lite(), town)?),
    ];
    let process = Process::start(&policy::load(folder.path(), &upstreams)?).await?;
    let client = ShopClient::new(&process.url)?;
    let links = Links::new(&client.url(), &process.admin, folder.path());
    let view = DemoView::open(links).context("cannot start the display")?;
    let load = Arc::new(Shoppers::new(client, bare.clone()));
    let customers = town.spawn(load.clone().run());
    let director = Director::new(&process.gateway, &load, [&guarded, &bare], &view);
    let ending = tokio::select! {
        () = director.run() => Ok(()),
        () = stop => Ok(()),
        cause = vitals::death() => Err(cause),
    };
    customers.abort();
    let shown = view.close().await;
    process.stop(tokio::time::sleep(MAX_DRAIN)).await;
    folder.close().context("cannot remove the state folder")?;
    ending?;
    Ok(shown?)
}
