//! The request-and-reply workloads, as data.

use anyhow::{Context, Result, ensure};

use crate::options::{DEFAULT_MIX, Settings};

/// Requests that a rate limiter allows a user in a second.
pub(super) const LIMIT: i64 = 100;

pub(super) struct Recipe {
    pub(super) steps: Vec<Step>,
    /// Sent once for each key.
    pub(super) preload: Vec<String>,
}

/// One kind of operation.
pub(super) struct Step {
    pub(super) weight: u32,
    pub(super) commands: Vec<String>,
    /// What the last command's reply must be for `then` to follow.
    pub(super) when: When,
    pub(super) then: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) enum When {
    Never,
    Miss,
    Hit,
    /// The count at this position of the reply is above `LIMIT`, so the operation is refused.
    OverLimit(usize),
}

fn owned(commands: &[impl AsRef<str>]) -> Vec<String> {
    commands
        .iter()
        .map(|command| command.as_ref().into())
        .collect()
}

impl Step {
    pub(super) fn new(weight: u32, commands: &[impl AsRef<str>]) -> Self {
        Self {
            weight,
            commands: owned(commands),
            when: When::Never,
            then: Vec::new(),
        }
    }

    fn on(self, when: When, then: &[&str]) -> Self {
        Self {
            when,
            then: owned(then),
            ..self
        }
    }
}

fn recipe<const N: usize>(preload: &[&str], steps: [Step; N]) -> Recipe {
    Recipe {
        steps: steps.into(),
        preload: owned(preload),
    }
}

/// Chooses between a command with `--ttl` and one without.
fn by_ttl(settings: &Settings, with: &'static str, without: &'static str) -> &'static str {
    if settings.ttl.is_some() {
        with
    } else {
        without
    }
}

fn set(settings: &Settings) -> &'static str {
    by_ttl(
        settings,
        "SET __key__ {value} EX {ttl}",
        "SET __key__ {value}",
    )
}

pub(super) fn cache_aside(settings: &Settings) -> Recipe {
    let fill = [by_ttl(
        settings,
        set(settings),
        "SET __key__ {value} EX 300",
    )];
    recipe(
        &fill,
        [Step::new(1, &["GET __key__"]).on(When::Miss, &fill)],
    )
}

pub(super) fn sessions(settings: &Settings) -> Recipe {
    let renew = by_ttl(
        settings,
        "EXPIRE {prefix}session:{key} {ttl}",
        "EXPIRE {prefix}session:{key} 1800",
    );
    let log_in = [
        "HSET {prefix}session:{key} user {index} created {now} data {value}",
        renew,
    ];
    recipe(
        &log_in,
        [
            Step::new(90, &[renew, "HGETALL {prefix}session:{key}"]).on(When::Miss, &log_in),
            Step::new(9, &log_in),
            Step::new(1, &["DEL {prefix}session:{key}"]),
        ],
    )
}

pub(super) fn rate_limit_counter() -> Recipe {
    let count = [
        "MULTI",
        "INCR {prefix}rate:{key}",
        "EXPIRE {prefix}rate:{key} 1 NX",
        "EXEC",
    ];
    recipe(&[], [Step::new(1, &count).on(When::OverLimit(0), &[])])
}

pub(super) fn rate_limit_window() -> Recipe {
    let count = [
        "MULTI",
        "ZREMRANGEBYSCORE {prefix}window:{key} -inf {second-ago}",
        "ZADD {prefix}window:{key} {now} {serial}",
        "EXPIRE {prefix}window:{key} 1",
        "ZCARD {prefix}window:{key}",
        "EXEC",
    ];
    recipe(
        &[],
        [Step::new(1, &count).on(When::OverLimit(3), &["ZREM {prefix}window:{key} {serial}"])],
    )
}

pub(super) fn leaderboard() -> Recipe {
    recipe(
        &["ZADD {prefix}leaderboard {random} player:{key}"],
        [
            Step::new(5, &["ZINCRBY {prefix}leaderboard {random} player:{key}"]),
            Step::new(3, &["ZREVRANK {prefix}leaderboard player:{key}"]),
            Step::new(2, &["ZREVRANGE {prefix}leaderboard 0 9 WITHSCORES"]),
        ],
    )
}

pub(super) fn latest_list() -> Recipe {
    let post = [
        "LPUSH {prefix}latest:{key} {value}",
        "LTRIM {prefix}latest:{key} 0 99",
    ];
    recipe(
        &post,
        [
            Step::new(1, &post),
            Step::new(4, &["LRANGE {prefix}latest:{key} 0 9"]),
        ],
    )
}

pub(super) fn bitmap() -> Recipe {
    recipe(
        &["SETBIT {prefix}checkins {index} 0"],
        [
            Step::new(60, &["SETBIT {prefix}checkins {index} 1"]),
            Step::new(39, &["GETBIT {prefix}checkins {index}"]),
            Step::new(1, &["BITCOUNT {prefix}checkins"]),
        ],
    )
}

/// A change by path is an error on a missing key, so each follows a read that has found the profile.
pub(super) fn documents() -> Recipe {
    let store = [concat!(
        r#"JSON.SET {prefix}profile:{key} $ '{"name":"user-{key}","about":"{value}","visits":0,"#,
        r#""seen":"{now}","address":{"city":"Leeds","zip":"LS1 4AP"},"#,
        r#""orders":[{"sku":"sku-{any}","qty":1,"price":19.99}]}'"#,
    )];
    let visit = [
        "JSON.NUMINCRBY {prefix}profile:{key} $.visits 1",
        r#"JSON.SET {prefix}profile:{key} $.seen '"{now}"'"#,
    ];
    let order = [
        r#"JSON.ARRAPPEND {prefix}profile:{key} $.orders '{"sku":"sku-{any}","qty":2,"price":4.5}'"#,
        "JSON.ARRTRIM {prefix}profile:{key} $.orders -10 -1",
    ];
    recipe(
        &store,
        [
            Step::new(50, &["JSON.GET {prefix}profile:{key}"]).on(When::Miss, &store),
            Step::new(25, &["JSON.GET {prefix}profile:{key} $.orders[*].sku"])
                .on(When::Miss, &store),
            Step::new(15, &["JSON.GET {prefix}profile:{key} $.name"]).on(When::Hit, &visit),
            Step::new(5, &["JSON.GET {prefix}profile:{key} $.address"]).on(When::Hit, &order),
            Step::new(5, &store),
        ],
    )
}

/// A query by label is no error while its series are missing, as one by key would be.
pub(super) fn metrics() -> Recipe {
    let add = [
        "TS.ADD {prefix}sensor:{key} * {random} RETENTION 600000 ON_DUPLICATE LAST \
                LABELS metric power sensor {key}",
    ];
    let chart = "TS.MRANGE - + WITHLABELS AGGREGATION avg 10000 \
                 FILTER sensor=({key},{any},{any},{any},{any})";
    recipe(
        &add,
        [
            Step::new(95, &add),
            Step::new(4, &["TS.MGET WITHLABELS FILTER sensor={key}"]),
            Step::new(1, &[chart]),
        ],
    )
}

/// With weights, each command is an operation, and so is each transaction.
pub(super) fn custom(settings: &Settings) -> Result<Recipe> {
    if settings.weight.is_empty() {
        return Ok(recipe(&[set(settings)], [Step::new(1, &settings.command)]));
    }
    let (mut custom, mut in_transaction) = (recipe(&[set(settings)], []), false);
    for (command, &weight) in settings.command.iter().zip(&settings.weight) {
        match custom.steps.last_mut().filter(|_| in_transaction) {
            Some(step) => {
                ensure!(
                    step.weight == 1 || weight == 1,
                    "a transaction has one --weight"
                );
                step.weight *= weight;
                step.commands.push(command.clone());
            }
            None => custom.steps.push(Step::new(weight, &[command])),
        }
        let is = |name: &str| command.trim().eq_ignore_ascii_case(name);
        in_transaction = is("MULTI") || in_transaction && !is("EXEC") && !is("DISCARD");
    }
    ensure!(
        custom.steps.iter().any(|step| step.weight > 0),
        "--command needs a --weight above zero"
    );
    Ok(custom)
}

/// Each name that a mix may use, its command, and what preloads the keys that it reads.
fn mix_commands(settings: &Settings) -> [(&'static str, String, Option<&'static str>); 14] {
    let setex = by_ttl(
        settings,
        "SETEX __key__ {ttl} {value}",
        "SETEX __key__ 300 {value}",
    );
    let set = set(settings);
    let (hset, lpush) = (
        "HSET {prefix}hash:{key} field {value}",
        "LPUSH {prefix}list:{key} {value}",
    );
    [
        ("ping", "PING".into(), None),
        ("get", "GET __key__".into(), Some(set)),
        ("set", set.into(), Some(set)),
        ("setex", setex.into(), Some(set)),
        ("del", "DEL __key__".into(), Some(set)),
        (
            "mget",
            format!("MGET{}", " {strings}{any}".repeat(10)),
            Some(set),
        ),
        (
            "mset",
            format!("MSET{}", " {strings}{any} {value}".repeat(10)),
            Some(set),
        ),
        (
            "incr",
            "INCR {prefix}counter:{key}".into(),
            Some("SET {prefix}counter:{key} 0"),
        ),
        ("hget", "HGET {prefix}hash:{key} field".into(), Some(hset)),
        ("hset", hset.into(), Some(hset)),
        ("lpush", lpush.into(), Some(lpush)),
        ("rpop", "RPOP {prefix}list:{key}".into(), Some(lpush)),
        (
            "sadd",
            "SADD {prefix}set member:{key}".into(),
            Some("SADD {prefix}set member:{key}"),
        ),
        (
            "zadd",
            "ZADD {prefix}zset {random} member:{key}".into(),
            Some("ZADD {prefix}zset {random} member:{key}"),
        ),
    ]
}

/// Reads a mix such as `get=9,set=1`. A name alone has the weight 1.
pub(super) fn mix(settings: &Settings) -> Result<Recipe> {
    let text = settings.mix.as_deref().unwrap_or(DEFAULT_MIX);
    let known = mix_commands(settings);
    let mut mix = recipe(&[], []);
    for part in text.split(',').map(str::trim) {
        let (name, weight) = part.split_once('=').unwrap_or((part, "1"));
        let found = known
            .iter()
            .find(|entry| entry.0.eq_ignore_ascii_case(name));
        let (_, command, preload) = found.with_context(|| {
            let names = known.each_ref().map(|entry| entry.0).join(", ");
            format!("--mix has no command {name:?}; choose from {names}, or use --command")
        })?;
        let weight = weight
            .parse()
            .with_context(|| format!("--mix has a bad weight in {part:?}"))?;
        mix.steps.push(Step::new(weight, &[command]));
        mix.preload.extend(preload.map(String::from));
    }
    ensure!(
        mix.steps.iter().any(|step| step.weight > 0),
        "--mix needs a weight above zero"
    );
    mix.preload.sort();
    mix.preload.dedup();
    Ok(mix)
}
