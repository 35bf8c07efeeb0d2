//! A shutdown: a cluster's primary hands over, replicas catch up, and the data is saved.

use std::sync::atomic::Ordering::Relaxed;

use tessera_shard::CommandError;

use crate::client::{Conditions, PauseReason};
use crate::config::persistence::ShutdownOptions as Options;
use crate::order::Promise;
use crate::server::Server;
use crate::{cluster, persistence, replication};

/// Returns at once. If the server cannot stop, it goes on, and the promise is kept with an error.
pub(crate) fn shut_down(server: &'static Server, options: Options, promise: Option<Promise>) {
    server.is_stopping.store(true, Relaxed);
    // A half-loaded server has nothing that the files lack.
    if (server.gate.conditions()).intersects(Conditions::LOADING | Conditions::ASYNC_LOADING) {
        return server.persistence.exit();
    }
    // A slow script may hold a shard that the task under way waits for.
    if options.contains(Options::NOSAVE) && server.scripts.busy.kind().is_some() {
        return server.persistence.exit();
    }
    let sequel = move |goes_on| match goes_on {
        true => persistence::plan_stop(server.persistence, options, move || go_on(server, promise)),
        false => {
            tracing::info!("Shutdown manually aborted");
            go_on(server, promise)
        }
    };
    match options.contains(Options::NOW) {
        true => sequel(true),
        false => cluster::retire(server.cluster, move || {
            replication::drain(server.replication, sequel)
        }),
    }
}

fn go_on(server: &Server, promise: Option<Promise>) {
    server.is_stopping.store(false, Relaxed);
    server.gate.unpause(PauseReason::Shutdown);
    cluster::stay(server.cluster);
    if let Some(promise) = promise {
        promise.keep(|_| {
            Err(CommandError::Message(
                "ERR Errors trying to SHUTDOWN. Check logs.",
            ))
        });
    }
}
