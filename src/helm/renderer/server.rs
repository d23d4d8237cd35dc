//! The renderer's side of a render.

use std::{io, path::Path, time::Duration};

use tokio::{sync::mpsc, time::timeout};

use super::{
    protocol::{Answer, Failure, Reply, Request},
    stub::PendingLookup,
    template,
};
use crate::{sandbox::Channel, task::Limits};

const DEADLINE: Duration = Duration::from_mins(1);

/// Renders one chart. If the operator closes the connection, Helm is killed and its folder is removed.
pub async fn serve(mut channel: Channel, helm: &Path, limits: &'static Limits) -> io::Result<()> {
    let request: Request = timeout(DEADLINE, channel.receive()).await??;
    let (lookups, pending) = mpsc::channel(1);
    let result = tokio::select! {
        result = timeout(DEADLINE, template::render(helm, request, lookups, limits)) => result,
        error = forward_lookups(&mut channel, pending) => return Err(error),
    };
    let result = result.unwrap_or_else(|_| Err(Failure::Other("Helm takes more than 60 s".to_owned())));
    timeout(DEADLINE, channel.send(Reply::Done(result))).await?
}

/// Returns only when the connection has ended.
async fn forward_lookups(channel: &mut Channel, mut pending: mpsc::Receiver<PendingLookup>) -> io::Error {
    loop {
        let (lookup, respond) = tokio::select! {
            Some(next) = pending.recv() => next,
            unasked = channel.receive::<Answer>() => return unasked.err().unwrap_or(io::ErrorKind::InvalidData.into()),
        };
        let exchange = async {
            channel.send(Reply::Lookup(lookup)).await?;
            channel.set_waiting(true);
            channel.receive().await.inspect(|_| channel.set_waiting(false))
        };
        match exchange.await {
            Ok(answer) => drop(respond.send(answer)),
            Err(error) => return error,
        }
    }
}
