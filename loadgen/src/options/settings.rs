//! The options that shape one run. Reports record them.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::units::{Choices, positive_time, time, within, write_time};

/// Key numbers have twelve digits.
pub(super) const MAX_COUNT: u64 = 1_000_000_000_000;
pub(crate) const MAX_RATE: u64 = 1_000_000_000;
pub(super) const MAX_CONNECTIONS: u64 = 100_000;
pub(super) const MAX_PIPELINE: u64 = 100_000;

const CONNECTIONS: &str = "Connections";
const PACE: &str = "Pace and length";
const WORKLOAD: &str = "What to send";
const REPLAY: &str = "Replay";
const DATA: &str = "Keys and values";

#[derive(Args, Clone, Serialize)]
pub(crate) struct Settings {
    /// Treat each target as a node of a cluster, and load the whole of it
    #[arg(long, alias = "cluster-mode", help_heading = CONNECTIONS)]
    pub(crate) cluster: bool,
    /// The database to select
    #[arg(long, alias = "select-db", default_value_t = 0, help_heading = CONNECTIONS)]
    pub(crate) db: u32,
    /// Protocol version
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(2..=3), help_heading = CONNECTIONS)]
    pub(crate) resp: u8,
    /// Fail when a connection or a reply takes this long
    #[arg(long, default_value = "5s", value_parser = positive_time, help_heading = CONNECTIONS)]
    #[serde(serialize_with = "write_time")]
    pub(crate) timeout: Duration,
    /// Go on through lost connections, and wait a minute for a server that is away
    #[arg(long, alias = "reconnect-on-error", help_heading = CONNECTIONS)]
    pub(crate) reconnect: bool,
    /// Replace each connection after this many operations
    #[arg(long, value_name = "COUNT", value_parser = within::<u64>(1..=MAX_COUNT), help_heading = CONNECTIONS)]
    pub(crate) reconnect_interval: Option<u64>,
    /// Connections that start operations
    #[arg(short, long, default_value = "50", value_parser = within::<u32>(1..=MAX_CONNECTIONS), help_heading = CONNECTIONS)]
    pub(crate) connections: u32,
    /// Threads that share the connections
    #[arg(short, long, default_value = "1", value_parser = within::<u32>(1..=1024), help_heading = CONNECTIONS)]
    pub(crate) threads: u32,
    /// Operations in flight on each connection; a replay's default is 64, unless in a cluster
    #[arg(short = 'P', long, default_value = "1", value_parser = within::<u32>(1..=MAX_PIPELINE), help_heading = CONNECTIONS)]
    pub(crate) pipeline: u32,

    /// Start this many operations a second, and time each from when it was due
    #[arg(long, value_parser = within::<u64>(1..=MAX_RATE), help_heading = PACE)]
    pub(crate) rate: Option<u64>,
    /// Stop after this many operations
    #[arg(short = 'n', long, value_parser = within::<u64>(1..=MAX_COUNT), help_heading = PACE)]
    pub(crate) requests: Option<u64>,
    /// Stop after this long, such as 30s or 500ms [default: 10s, without --requests or --replay]
    #[arg(short, long, alias = "test-time", value_parser = positive_time, help_heading = PACE)]
    #[serde(serialize_with = "write_time")]
    pub(crate) duration: Option<Duration>,
    /// Send load for this long before measuring
    #[arg(long, default_value = "0s", value_parser = time, help_heading = PACE)]
    #[serde(serialize_with = "write_time")]
    pub(crate) warmup: Duration,

    /// Commands and their weights [default: get=9,set=1]
    #[arg(long, group = "workload", help_heading = WORKLOAD)]
    pub(crate) mix: Option<String>,
    /// A command of your own, such as 'HGET user:{key} name'; repeat it to send several in turn
    #[arg(long, group = "workload", help_heading = WORKLOAD)]
    pub(crate) command: Vec<String>,
    /// The weight of the --command before it; each command is then an operation of its own
    #[arg(long, alias = "command-ratio", requires = "command", help_heading = WORKLOAD)]
    pub(crate) weight: Vec<u32>,
    /// A word in braces in a --command that is no misspelt placeholder
    #[arg(long, value_name = "WORD", requires = "command", help_heading = WORKLOAD)]
    #[serde(skip)]
    pub(crate) hash_tag: Vec<String>,
    /// A job that applications do
    #[arg(short, long, group = "workload", help_heading = WORKLOAD)]
    pub(crate) scenario: Option<Scenario>,
    /// Workers or subscribers in a messaging scenario [default: as many as --connections]
    #[arg(long, value_parser = within::<u32>(1..=MAX_CONNECTIONS), help_heading = WORKLOAD)]
    pub(crate) consumers: Option<u32>,
    /// Lists in the queue scenario; each worker blocks on all of them
    #[arg(long, default_value = "1", value_parser = within::<u32>(1..=1024), help_heading = WORKLOAD)]
    pub(crate) queues: u32,

    /// Check what is read, and report lost writes and the time without service
    #[arg(long, group = "workload", help_heading = WORKLOAD)]
    pub(crate) check: bool,
    /// In a check, a write is acknowledged only once WAIT has counted this many replicas
    #[arg(long, value_name = "REPLICAS", value_parser = value_parser!(u32).range(1..), help_heading = WORKLOAD)]
    pub(crate) wait: Option<u32>,

    /// Replay what MONITOR printed, an append-only file, or a folder of those
    #[arg(long, value_name = "PATH", group = "workload", help_heading = REPLAY)]
    #[arg(conflicts_with_all = ["db", "reconnect", "reconnect_interval", "warmup", "preload", "keys"])]
    #[arg(conflicts_with_all = ["key_minimum", "key_prefix", "distribution", "value_size", "random_values"])]
    #[serde(serialize_with = "write_path")]
    pub(crate) replay: Option<PathBuf>,
    /// A multiple of the capture's own pace, or max for a closed loop [default: 1]
    #[arg(long, conflicts_with = "rate", value_parser = Speed::parse, help_heading = REPLAY)]
    pub(crate) speed: Option<Speed>,
    /// Also replay these commands that destroy or reconfigure, such as FLUSHDB,CONFIG, or all
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = REPLAY)]
    pub(crate) allow_commands: Vec<String>,
    /// Replay the commands that scripts ran in place of the scripts, which the target may lack
    #[arg(long, help_heading = REPLAY)]
    pub(crate) expand_scripts: bool,

    /// Number of distinct keys
    #[arg(short, long, default_value = "100000", value_parser = within::<u64>(1..=MAX_COUNT), help_heading = DATA)]
    pub(crate) keys: u64,
    /// The first key's number
    #[arg(long, value_name = "NUMBER", default_value = "0", value_parser = within::<u64>(0..=MAX_COUNT), help_heading = DATA)]
    pub(crate) key_minimum: u64,
    /// Start every key with this; in the names of strings it replaces key:
    #[arg(long, value_name = "TEXT", value_parser = prefix, help_heading = DATA)]
    pub(crate) key_prefix: Option<String>,
    /// How keys are drawn
    #[arg(long, default_value = "uniform", help_heading = DATA)]
    pub(crate) distribution: Distribution,
    /// Skew of the Zipf distribution
    #[arg(long, alias = "key-zipf-exp", default_value_t = 0.99, help_heading = DATA)]
    pub(crate) zipf_exponent: f64,
    /// The hottest key of the Gaussian distribution [default: the middle one]
    #[arg(long, value_name = "NUMBER", value_parser = within::<u64>(0..=MAX_COUNT), help_heading = DATA)]
    pub(crate) key_median: Option<u64>,
    /// That distribution's standard deviation [default: a sixth of --keys]
    #[arg(long, value_name = "KEYS", value_parser = within::<u64>(1..=MAX_COUNT), help_heading = DATA)]
    pub(crate) key_stddev: Option<u64>,
    /// Bytes in a value or message: a size, a range or a weighted list, such as 1kb, 100-500 or 64:9,4kb:1
    #[arg(long, aliases = ["data-size", "data-size-range", "data-size-list"], value_name = "SIZES")]
    #[arg(default_value = "32", value_parser = Choices::of_bytes, help_heading = DATA)]
    pub(crate) value_size: Choices,
    /// Fill values with random bytes, which do not compress
    #[arg(long, alias = "random-data", help_heading = DATA)]
    pub(crate) random_values: bool,
    /// The time to live of what is written: a time, a range or a weighted list, such as 60 or 1m-5m
    #[arg(long, alias = "expiry-range", value_name = "TIMES", value_parser = Choices::of_seconds, help_heading = DATA)]
    pub(crate) ttl: Option<Choices>,
    /// Write every key before each run
    #[arg(long, help_heading = DATA)]
    pub(crate) preload: bool,
    /// Seed for keys, values and the mix
    #[arg(long, default_value_t = 1, help_heading = DATA)]
    pub(crate) seed: u64,
}

impl Settings {
    /// As a report has them.
    pub(crate) fn record(&self) -> Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(fields)) => fields,
            _ => unreachable!("the settings are a struct of plain values"),
        }
    }
}

fn write_path<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|it| it.to_string_lossy()).serialize(out)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Speed {
    Max,
    #[serde(untagged)]
    Times(f64),
}

impl Speed {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match text.trim_end_matches(['x', 'X']).parse() {
            _ if text.eq_ignore_ascii_case("max") => Ok(Self::Max),
            Ok(times) if (0.001..=1e6).contains(&times) => Ok(Self::Times(times)),
            _ => Err("it must be max, or from 0.001 to 1000000".into()),
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Max => "max".fmt(out),
            Self::Times(times) => times.fmt(out),
        }
    }
}

fn prefix(text: &str) -> Result<String, &'static str> {
    match text.contains(|letter: char| letter.is_whitespace() || "\"'".contains(letter)) {
        true => Err("it may have no spaces or quotes"),
        false => Ok(text.into()),
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Distribution {
    Uniform,
    Zipf,
    Gaussian,
    Sequential,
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
