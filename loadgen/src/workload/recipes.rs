//! The request-and-reply workloads, as data.

use anyhow::{Context, Result, ensure};

/// Requests that a rate limiter allows a user in a second.
pub(super) const LIMIT: i64 = 100;
const SET: &str = "SET key:{key} {value}";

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

pub(super) fn cache_aside() -> Recipe {
    let fill = ["SET key:{key} {value} EX 300"];
    recipe(
        &fill,
        [Step::new(1, &["GET key:{key}"]).on(When::Miss, &fill)],
    )
}

pub(super) fn sessions() -> Recipe {
    let renew = "EXPIRE session:{key} 1800";
    let log_in = [
        "HSET session:{key} user {index} created {now} data {value}",
        renew,
    ];
    recipe(
        &log_in,
        [
            Step::new(90, &[renew, "HGETALL session:{key}"]).on(When::Miss, &log_in),
            Step::new(9, &log_in),
            Step::new(1, &["DEL session:{key}"]),
        ],
    )
}

pub(super) fn rate_limit_counter() -> Recipe {
    let count = ["MULTI", "INCR rate:{key}", "EXPIRE rate:{key} 1 NX", "EXEC"];
    recipe(&[], [Step::new(1, &count).on(When::OverLimit(0), &[])])
}

pub(super) fn rate_limit_window() -> Recipe {
    let count = [
        "MULTI",
        "ZREMRANGEBYSCORE window:{key} -inf {second-ago}",
        "ZADD window:{key} {now} {serial}",
        "EXPIRE window:{key} 1",
        "ZCARD window:{key}",
        "EXEC",
    ];
    recipe(
        &[],
        [Step::new(1, &count).on(When::OverLimit(3), &["ZREM window:{key} {serial}"])],
    )
}

pub(super) fn leaderboard() -> Recipe {
    recipe(
        &["ZADD leaderboard {random} player:{key}"],
        [
            Step::new(5, &["ZINCRBY leaderboard {random} player:{key}"]),
            Step::new(3, &["ZREVRANK leaderboard player:{key}"]),
            Step::new(2, &["ZREVRANGE leaderboard 0 9 WITHSCORES"]),
        ],
    )
}

pub(super) fn latest_list() -> Recipe {
    let post = ["LPUSH latest:{key} {value}", "LTRIM latest:{key} 0 99"];
    recipe(
        &post,
        [
            Step::new(1, &post),
            Step::new(4, &["LRANGE latest:{key} 0 9"]),
        ],
    )
}

pub(super) fn bitmap() -> Recipe {
    recipe(
        &["SETBIT checkins {index} 0"],
        [
            Step::new(60, &["SETBIT checkins {index} 1"]),
            Step::new(39, &["GETBIT checkins {index}"]),
            Step::new(1, &["BITCOUNT checkins"]),
        ],
    )
}

/// A change by path is an error on a missing key, so each follows a read that has found the profile.
pub(super) fn documents() -> Recipe {
    let store = [concat!(
        r#"JSON.SET profile:{key} $ '{"name":"user-{key}","about":"{value}","visits":0,"#,
        r#""seen":"{now}","address":{"city":"Leeds","zip":"LS1 4AP"},"#,
        r#""orders":[{"sku":"sku-{any}","qty":1,"price":19.99}]}'"#,
    )];
    let visit = [
        "JSON.NUMINCRBY profile:{key} $.visits 1",
        r#"JSON.SET profile:{key} $.seen '"{now}"'"#,
    ];
    let order = [
        r#"JSON.ARRAPPEND profile:{key} $.orders '{"sku":"sku-{any}","qty":2,"price":4.5}'"#,
        "JSON.ARRTRIM profile:{key} $.orders -10 -1",
    ];
    recipe(
        &store,
        [
            Step::new(50, &["JSON.GET profile:{key}"]).on(When::Miss, &store),
            Step::new(25, &["JSON.GET profile:{key} $.orders[*].sku"]).on(When::Miss, &store),
            Step::new(15, &["JSON.GET profile:{key} $.name"]).on(When::Hit, &visit),
            Step::new(5, &["JSON.GET profile:{key} $.address"]).on(When::Hit, &order),
            Step::new(5, &store),
        ],
    )
}

/// A query by label is no error while its series are missing, as one by key would be.
pub(super) fn metrics() -> Recipe {
    let add = [
        "TS.ADD sensor:{key} * {random} RETENTION 600000 ON_DUPLICATE LAST \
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

pub(super) fn custom(commands: &[String]) -> Recipe {
    recipe(&[SET], [Step::new(1, commands)])
}

/// Each name that a mix may use, its command, and what preloads the keys that it reads.
fn mix_commands() -> [(&'static str, String, Option<&'static str>); 14] {
    let (hset, lpush) = ("HSET hash:{key} field {value}", "LPUSH list:{key} {value}");
    [
        ("ping", "PING".into(), None),
        ("get", "GET key:{key}".into(), Some(SET)),
        ("set", SET.into(), Some(SET)),
        ("setex", "SETEX key:{key} 300 {value}".into(), Some(SET)),
        ("del", "DEL key:{key}".into(), Some(SET)),
        (
            "mget",
            format!("MGET{}", " key:{any}".repeat(10)),
            Some(SET),
        ),
        (
            "mset",
            format!("MSET{}", " key:{any} {value}".repeat(10)),
            Some(SET),
        ),
        (
            "incr",
            "INCR counter:{key}".into(),
            Some("SET counter:{key} 0"),
        ),
        ("hget", "HGET hash:{key} field".into(), Some(hset)),
        ("hset", hset.into(), Some(hset)),
        ("lpush", lpush.into(), Some(lpush)),
        ("rpop", "RPOP list:{key}".into(), Some(lpush)),
        (
            "sadd",
            "SADD set member:{key}".into(),
            Some("SADD set member:{key}"),
        ),
        (
            "zadd",
            "ZADD zset {random} member:{key}".into(),
            Some("ZADD zset {random} member:{key}"),
        ),
    ]
}

/// Reads a mix such as `get=9,set=1`. A name alone has the weight 1.
pub(super) fn mix(text: &str) -> Result<Recipe> {
    let known = mix_commands();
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
