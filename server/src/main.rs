//! `tessera-server`: a thread-per-core, sharded server that replaces Redis.

mod acl;
mod allocator;
mod clients;
mod cluster;
mod commands;
mod config;
mod diagnosis;
mod files;
mod gate;
#[cfg(test)]
mod generated_docs;
mod host;
mod load;
mod logging;
mod migration;
mod net;
mod order;
mod pause;
mod persistence;
mod process;
mod reclaimer;
mod replication;
mod script;
mod server;
mod session;
mod stats;
mod supervision;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use config::{Config, Startup};
use net::{Door, Listener};
use server::Server;

fn main() -> ExitCode {
    #[cfg(feature = "scaling")]
    order::scaling::run_if_asked();
    let outcome = match config::from_command_line(std::env::args_os().skip(1)) {
        Ok(Startup::Run(config)) => run(*config).map_err(|error| error.to_string()),
        Ok(Startup::Print(text)) => io::Write::write_all(&mut io::stdout(), text.as_bytes())
            .map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            logging::fatal(message);
            ExitCode::FAILURE
        }
    }
}

fn run(mut config: Config) -> io::Result<()> {
    supervision::begin(&config)?;
    // The other cores cannot go on without a shard.
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let name = thread.name().unwrap_or("unnamed");
        logging::fatal(format_args!(
            "stopping after an internal fault: thread {name} {panic}"
        ));
        std::process::abort();
    }));
    allocator::tune();
    glommio::early_init();
    persistence::prepare()?;
    let signals = process::catch_stop_signals()?;
    let memory = host::HostMemory::read();
    let cpus = process::place_shards(&config, config::most_shards(memory))?;
    config.fit_maxmemory(memory, cpus.len());
    let room = process::room_for_clients(cpus.len())?;
    if room < config.maxclients {
        tracing::warn!(
            "Lowered maxclients to {room}; raise the limit on open files (ulimit -n) for more"
        );
        config.maxclients = room;
    }
    let metrics = net::listen_on_each(config.diagnosis.metrics_port, &config)?;
    let listener = Listener::bind(&mut config)?;
    let _pidfile = supervision::Pidfile::write(&config);

    let doors = cpus
        .iter()
        .map(|_| Door::new())
        .collect::<io::Result<Vec<_>>>()?;
    let shutdown = Arc::new(process::eventfd()?);
    let stop = shutdown.clone();
    let server: &Server = Box::leak(Box::new(Server::new(
        config,
        doors.iter().map(Door::bell).collect(),
        Box::new(move || process::ring(&stop)),
        process::clock_millis(),
        getrandom::u64().map_err(io::Error::other)?,
    )));
    acl::start(server)?;
    process::spawn("reclaimer", || server.reclaimer.run())?;
    process::spawn("migration", || server.migrations.run(server))?;
    process::spawn("heap", || {
        allocator::watch(|| server.config().keyspace.maxmemory)
    })?;
    if let Some(path) = server.config().file.clone() {
        process::spawn("config-rewrite", move || server.rewriter.run(server, &path))?;
    }
    diagnosis::metrics::spawn(server, metrics.into_iter().map(Into::into).collect())?;
    net::spawn_cores(server, &doors, &cpus)?;
    server.diagnosis.memory.note_start();
    server.set_conditions(gate::Conditions::LOADING, true);
    replication::start(server)?;
    if server.config().keyspace.cluster_enabled {
        cluster::start(server)?;
        cluster::moves::start(server)?;
    }
    let pinning = if cpus[0].is_some() {
        "pinned"
    } else {
        "not pinned"
    };
    tracing::info!(
        "Tessera {}, shards: {} ({pinning}), driver: {}",
        env!("CARGO_PKG_VERSION"),
        cpus.len(),
        net::driver_in_use()
    );
    let places = listener.describe(&server.config());
    persistence::start(server, move || {
        tracing::info!("Ready to accept connections on {places}");
        supervision::ready();
    })?;

    while listener.run(server, &doors, &[shutdown.as_fd(), signals.as_fd()])? != 0 {
        let settings = &server.config().persistence;
        let (name, options) = match signals.read_signal()? {
            Some(signal) if signal.ssi_signo == libc::SIGINT as u32 => {
                ("SIGINT", settings.shutdown_on_sigint)
            }
            _ => ("SIGTERM", settings.shutdown_on_sigterm),
        };
        tracing::info!("Received {name}");
        if name == "SIGINT" && server.persistence.is_stopping() {
            return Err(io::Error::other(
                "interrupted before the shutdown's save ended",
            ));
        }
        persistence::shut_down(server, options, None);
    }
    supervision::stopping();
    server.persistence.finish()?;
    cluster::seal(server);
    tracing::info!("Stopping");
    Ok(())
}
