//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};
use serde::Serialize;

/// Key numbers have twelve digits.
const MAX_COUNT: u64 = 1_000_000_000_000;
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// Sends load to a RESP server and reports throughput and latency.
///
/// It writes to the server's keys: do not aim it at data that you need.
#[derive(Parser, Serialize)]
#[command(version)]
pub(crate) struct Options {
    /// Server name or address
    #[arg(long, default_value = "127.0.0.1")]
    #[serde(skip)]
    pub(crate) host: String,
    /// Server port
    #[arg(short, long, default_value_t = 6379)]
    #[serde(skip)]
    pub(crate) port: u16,
    /// A Unix socket, in place of the host and port
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "port"])]
    #[serde(skip)]
    pub(crate) socket: Option<PathBuf>,
    /// HOST:PORT, a redis:// or rediss:// URL, or a socket's path; repeat it to compare servers
    #[arg(long, value_name = "[LABEL=]ADDRESS", conflicts_with_all = ["host", "port", "socket"])]
    #[serde(skip)]
    pub(crate) target: Vec<String>,
    /// Treat each target as a node of a cluster, and load the whole of it
    #[arg(long)]
    pub(crate) cluster: bool,
    /// User to log in as
    #[arg(long, env = "TESSERA_LOADGEN_USER", hide_env_values = true)]
    #[serde(skip)]
    pub(crate) user: Option<String>,
    /// Password; the variable keeps it out of the list of processes
    #[arg(
        short = 'a',
        long,
        env = "TESSERA_LOADGEN_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    #[serde(skip)]
    pub(crate) password: Option<String>,
    /// Connect with TLS, as --cacert, --cert and --insecure also do
    #[arg(long)]
    #[serde(skip)]
    pub(crate) tls: bool,
    /// Trust the authorities in this PEM file [default: the system's]
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub(crate) cacert: Option<PathBuf>,
    /// The client's certificate, in PEM
    #[arg(long, value_name = "PATH", requires = "key")]
    #[serde(skip)]
    pub(crate) cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "PATH", requires = "cert")]
    #[serde(skip)]
    pub(crate) key: Option<PathBuf>,
    /// The name that the server's certificate must have [default: its host]
    #[arg(long, value_name = "NAME")]
    #[serde(skip)]
    pub(crate) sni: Option<String>,
    /// Accept any certificate from the server
    #[arg(long, conflicts_with = "cacert")]
    #[serde(skip)]
    pub(crate) insecure: bool,
    /// Protocol version
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(2..=3))]
    pub(crate) resp: u8,
    /// Fail when a connection or a reply takes this long
    #[arg(long, default_value = "5s", value_parser = positive_time)]
    #[serde(skip)]
    pub(crate) timeout: Duration,

    /// Connections that start operations
    #[arg(short, long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(crate) connections: u32,
    /// Threads that share the connections
    #[arg(short, long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub(crate) threads: u32,
    /// Operations in flight on each connection
    #[arg(short = 'P', long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(crate) pipeline: u32,
    /// Start this many operations a second, and time each from when it was due
    #[arg(long, value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub(crate) rate: Option<u64>,
    /// Stop after this many operations
    #[arg(short = 'n', long, value_parser = value_parser!(u64).range(1..=MAX_COUNT))]
    pub(crate) requests: Option<u64>,
    /// Stop after this long, such as 30s or 500ms [default: 10s, without --requests]
    #[arg(short, long, value_parser = positive_time)]
    #[serde(skip)]
    pub(crate) duration: Option<Duration>,
    /// Send load for this long before measuring
    #[arg(long, default_value = "0s", value_parser = time)]
    #[serde(skip)]
    pub(crate) warmup: Duration,

    /// Commands and their weights [default: get=9,set=1]
    #[arg(long, group = "workload")]
    pub(crate) mix: Option<String>,
    /// A command of your own, such as 'HGET user:{key} name'; repeat it to send several in turn
    #[arg(long, group = "workload")]
    pub(crate) command: Vec<String>,
    /// A job that applications do
    #[arg(short, long, group = "workload")]
    pub(crate) scenario: Option<Scenario>,
    /// Number of distinct keys
    #[arg(short, long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..=MAX_COUNT))]
    pub(crate) keys: u64,
    /// How keys are drawn
    #[arg(long, default_value = "uniform")]
    pub(crate) distribution: Distribution,
    /// Skew of the Zipf distribution
    #[arg(long, default_value_t = 0.99)]
    pub(crate) zipf_exponent: f64,
    /// Bytes in a value or message
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(..=512 << 20))]
    pub(crate) value_size: u32,
    /// Write every key before the run
    #[arg(long)]
    pub(crate) preload: bool,
    /// Workers or subscribers in a messaging scenario [default: as many as --connections]
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(crate) consumers: Option<u32>,
    /// Lists in the queue scenario; each worker blocks on all of them
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub(crate) queues: u32,
    /// Seed for keys and the mix
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,

    /// Write the report as JSON to this file, or with - in place of the table
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub(crate) json: Option<PathBuf>,
    /// Write a self-contained HTML report with charts to this file
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub(crate) html: Option<PathBuf>,
    /// Exit with 0 even after error replies
    #[arg(long)]
    #[serde(skip)]
    pub(crate) allow_errors: bool,
    /// Show no progress
    #[arg(short, long)]
    #[serde(skip)]
    pub(crate) quiet: bool,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Distribution {
    Uniform,
    Zipf,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scenario {
    /// Read a key, and fill it after a miss
    CacheAside,
    /// Renew and read a session, and log in after a miss
    Sessions,
    /// Limit each user with a counter that expires
    RateLimitCounter,
    /// Limit each user with a sliding window in a sorted set
    RateLimitWindow,
    /// Add to scores, and read ranks and the top ten
    Leaderboard,
    /// Keep each user's latest 100 items, and read ten
    LatestList,
    /// Set, test and count check-in bits
    Bitmap,
    /// Read users' JSON profiles, whole and by path, and change their fields
    Documents,
    /// Add sensors' samples to time series, and query them by label
    Metrics,
    /// Push jobs to workers that block on lists
    Queue,
    /// Add stream entries that a group reads and acknowledges
    ConsumerGroup,
    /// Publish to subscribers
    Pubsub,
}

fn time(text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }?;
    if time > MAX_TIME {
        return Err("the limit is 365 days".into());
    }
    Ok(time)
}

fn positive_time(text: &str) -> Result<Duration, String> {
    match time(text)? {
        Duration::ZERO => Err("it must be more than zero".into()),
        time => Ok(time),
    }
}
