//! Which captured commands are not sent as they are.

use anyhow::{Result, ensure};

/// Commands that destroy or reconfigure a server, each with its subcommands that do not.
const DANGEROUS: [(&str, &str); 34] = [
    ("ACL", "CAT GENPASS GETUSER HELP LIST USERS WHOAMI"),
    ("BGREWRITEAOF", ""),
    ("BGSAVE", ""),
    (
        "CLIENT",
        "CAPA GETNAME GETREDIR HELP ID INFO LIST SETINFO SETNAME TRACKINGINFO",
    ),
    (
        "CLUSTER",
        "COUNTKEYSINSLOT GETKEYSINSLOT HELP INFO KEYSLOT MYID NODES SHARDS SLOTS",
    ),
    ("COMMANDLOG", "GET HELP LEN"),
    ("CONFIG", "GET HELP"),
    ("DEBUG", ""),
    ("FAILOVER", ""),
    ("FLUSHALL", ""),
    ("FLUSHDB", ""),
    ("FT.CONFIG", "GET HELP"),
    ("FT.DROP", ""),
    ("FT.DROPINDEX", ""),
    ("FT._DROPIFX", ""),
    ("FT._DROPINDEXIFX", ""),
    ("FUNCTION", "DUMP HELP LIST STATS"),
    ("HOTKEYS", "GET HELP"),
    ("LATENCY", "DOCTOR GRAPH HELP HISTOGRAM HISTORY LATEST"),
    ("MEMORY", "DOCTOR HELP MALLOC-STATS STATS USAGE"),
    ("MIGRATE", ""),
    ("MODULE", "HELP LIST"),
    ("PFDEBUG", ""),
    ("REPLICAOF", ""),
    ("SAVE", ""),
    ("SCRIPT", "EXISTS HELP LOAD"),
    ("SENTINEL", ""),
    ("SFLUSH", ""),
    ("SHUTDOWN", ""),
    ("SLAVEOF", ""),
    ("SLOWLOG", "GET HELP LEN"),
    ("SWAPDB", ""),
    ("TRIMSLOTS", ""),
    ("_FT.DEBUG", ""),
];
/// Those of them that a script may call.
const DANGEROUS_IN_SCRIPTS: [&str; 4] = ["FLUSHALL", "FLUSHDB", "SWAPDB", "FT.DROPINDEX"];
/// These change what a connection is, so that its replies could no longer be told apart.
const OF_THE_CONNECTION: [&str; 15] = [
    "ASKING",
    "AUTH",
    "HELLO",
    "MONITOR",
    "PSUBSCRIBE",
    "PSYNC",
    "PUNSUBSCRIBE",
    "QUIT",
    "REPLCONF",
    "RESET",
    "SSUBSCRIBE",
    "SUBSCRIBE",
    "SUNSUBSCRIBE",
    "SYNC",
    "UNSUBSCRIBE",
];
const BLOCKING: [&str; 10] = [
    "BLMOVE",
    "BLMPOP",
    "BLPOP",
    "BRPOP",
    "BRPOPLPUSH",
    "BZMPOP",
    "BZPOPMAX",
    "BZPOPMIN",
    "WAIT",
    "WAITAOF",
];
const SCRIPT_CALLS: [&str; 6] = [
    "EVAL",
    "EVALSHA",
    "EVALSHA_RO",
    "EVAL_RO",
    "FCALL",
    "FCALL_RO",
];

pub(super) enum Treatment {
    Send,
    /// What it waited for may never come, or may be behind it on the same connection.
    SendWithoutWaiting,
    Dangerous(&'static str),
    OfTheConnection(&'static str),
}

pub(super) fn is_script_call(name: &str) -> bool {
    SCRIPT_CALLS.contains(&name)
}

pub(super) fn check_allowed(allowed: &[String]) -> Result<()> {
    for name in allowed {
        let is = |known: &str| known.eq_ignore_ascii_case(name);
        ensure!(
            is("all") || DANGEROUS.iter().any(|(known, _)| is(known)),
            "--allow-commands takes all, or some of {}; not {name:?}",
            DANGEROUS.map(|(known, _)| known).join(", ")
        );
    }
    Ok(())
}

/// `name` is the first of `words`, in capitals.
pub(super) fn treatment(name: &str, words: &[Vec<u8>], allowed: &[String]) -> Treatment {
    let is = |word: &[u8], known: &str| word.eq_ignore_ascii_case(known.as_bytes());
    let is_sub = |all: &str| {
        (words.get(1)).is_some_and(|sub| all.split_ascii_whitespace().any(|it| is(sub, it)))
    };
    let is_refused = |name: &str| {
        !(allowed.iter()).any(|it| is(it.as_bytes(), name) || is(it.as_bytes(), "all"))
    };
    if let Some(known) = OF_THE_CONNECTION.iter().find(|known| **known == name) {
        return Treatment::OfTheConnection(known);
    }
    match name {
        "CLIENT" if is_sub("CACHING REPLY TRACKING") => {
            return Treatment::OfTheConnection("CLIENT");
        }
        "SCRIPT" if is_sub("DEBUG") => return Treatment::OfTheConnection("SCRIPT"),
        _ => {}
    }
    let source = match name {
        "EVAL" => words.get(1),
        "SCRIPT" | "FUNCTION" if is_sub("LOAD") => words.last(),
        _ => None,
    };
    let calls = |call: &&str| {
        source.is_some_and(|text| text.windows(call.len()).any(|word| is(word, call)))
    };
    let own = DANGEROUS
        .iter()
        .find(|(known, harmless)| *known == name && !is_sub(harmless));
    let mut dangers =
        (own.map(|it| it.0).into_iter()).chain(DANGEROUS_IN_SCRIPTS.into_iter().filter(calls));
    if let Some(danger) = dangers.find(|danger| is_refused(danger)) {
        return Treatment::Dangerous(danger);
    }
    let waits = matches!(name, "XREAD" | "XREADGROUP") && words.iter().any(|it| is(it, "BLOCK"));
    match waits || BLOCKING.contains(&name) {
        true => Treatment::SendWithoutWaiting,
        false => Treatment::Send,
    }
}
