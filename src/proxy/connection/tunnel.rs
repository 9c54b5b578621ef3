//! An upgraded connection, whose bytes are copied both ways.

use std::io;

use tokio::io::AsyncWriteExt;

use super::wire::Wire;
use crate::proxy::context::active::Active;
use crate::proxy::context::client::Use;
use crate::proxy::context::port::Tunnel;

impl Tunnel {
    pub(super) async fn join(mut self: Box<Self>, mut wire: Wire) -> io::Result<()> {
        wire.client.usage.set(Use::Tunnel);
        let mut active = Active::begin(&wire.client);
        active.answered = true;
        wire.write_all(&std::mem::take(&mut self.ahead)).await?;
        wire.flush().await?;
        tokio::io::copy_bidirectional(&mut wire, &mut self.stream)
            .await
            .map(drop)
    }
}
