//! Reads the configuration, starts every thread, and accepts connections until the server stops.

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use crate::check::check;
use crate::client::Conditions;
use crate::command::names;
use crate::config::{self, Config, ConfigError, Startup};
use crate::host::{HostMemory, allocator, process};
use crate::net::{self, Balancer, Inlet, Listener};
use crate::order::Waker;
use crate::server::Server;
use crate::service::{logging, supervision};
use crate::shutdown::shut_down;
use crate::{acl, cluster, commands, persistence, replication, report};

pub fn main() -> ExitCode {
    let outcome = match read_configuration() {
        Ok(Startup::Run(config)) => run(*config).map_err(|error| error.to_string()),
        Ok(Startup::Check(config)) => check(*config).map_err(|error| error.to_string()),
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

fn read_configuration() -> Result<Startup, ConfigError> {
    let startup = config::from_command_line(std::env::args_os().skip(1))?;
    if let Startup::Run(config) | Startup::Check(config) = &startup {
        commands::register();
        acl::check_declarations(config)?;
        names::change(&config.access.renames)?;
    }
    Ok(startup)
}

/// A server with its commands, and with no thread yet. The arguments are those of `Server::new`.
pub(crate) fn assemble(
    config: Config,
    wakers: Vec<Waker>,
    stop: Waker,
    clock: fn() -> i64,
    seed: u64,
) -> &'static Server {
    commands::register();
    let server = Server::new(config, wakers, stop, clock, seed);
    server.cores.handlers.connect(server);
    server
}

/// One whose cores never run.
#[cfg(test)]
pub(crate) fn idle_server(shards: usize) -> &'static Server {
    let wakers = (0..shards).map(|_| Box::new(|| {}) as Waker);
    assemble(
        Config::default(),
        wakers.collect(),
        Box::new(|| {}),
        || 0,
        0,
    )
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
    allocator::tune(config.service.disable_thp);
    glommio::early_init();
    persistence::prepare()?;
    let signals = process::catch_stop_signals()?;
    let memory = HostMemory::read();
    let cpus = process::place_shards(config.placement(), config::most_shards(memory))?;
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
    let addresses = listener.addresses(&metrics, &config);
    let _pidfile = supervision::Pidfile::write(&config);

    let inlets = cpus
        .iter()
        .map(|_| Inlet::new())
        .collect::<io::Result<Vec<_>>>()?;
    let shutdown = Arc::new(process::eventfd()?);
    let stop = shutdown.clone();
    let server = assemble(
        config,
        inlets.iter().map(Inlet::waker).collect(),
        Box::new(move || process::signal(&stop)),
        process::clock_micros,
        getrandom::u64().map_err(io::Error::other)?,
    );
    (server.access.take_first_users(&server.config.get())).map_err(io::Error::other)?;
    process::spawn("file-jobs", || server.file_jobs.run())?;
    process::spawn("reclaimer", || server.reclaimer.run())?;
    process::spawn("migration", || {
        server.cluster.migrations.run(server.cluster)
    })?;
    process::spawn("heap", || {
        allocator::watch(|| server.config.get().keyspace.maxmemory)
    })?;
    server.gate.set(Conditions::LOADING, true);
    report::metrics::spawn(server, metrics.into_iter().map(Into::into).collect())?;
    let balancer = Balancer::new(server.cores, std::thread::available_parallelism()?.get());
    let balancer = &*Box::leak(Box::new(balancer));
    if balancer.is_needed() {
        process::spawn("balancer", || balancer.run())?;
    }
    net::spawn_cores(balancer, &inlets, &cpus)?;
    server.diagnosis.memory.note_start();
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
    tracing::info!("Addresses: {addresses}");
    server.config.get().log_summary(memory);
    replication::start(server.replication)?;
    if server.config.get().keyspace.cluster_enabled {
        cluster::start(server.cluster)?;
    }
    let places = listener.describe(&server.config.get());
    persistence::start(server.persistence, move || {
        tracing::info!("Ready to accept connections on {places}");
        supervision::ready();
    })?;

    while listener.run(server.cores, &inlets, &[shutdown.as_fd(), signals.as_fd()])? != 0 {
        let settings = &server.config.get().persistence;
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
        shut_down(server, options, None);
    }
    supervision::stopping();
    server.persistence.finish()?;
    cluster::seal(server.cluster);
    tracing::info!("Stopping");
    Ok(())
}
