//! The modules of Redis whose types are built in, and `loadmodule`, which accepts those and loads no code.

use tessera_shard::acl_categories;

use super::{Config, table};

pub(crate) struct Module {
    /// As MODULE LIST gives it.
    pub(crate) name: &'static str,
    pub(crate) version: i64,
    /// The ACL categories of its types' commands.
    pub(crate) categories: &'static [&'static str],
    /// As INFO lists them.
    pub(crate) options: &'static str,
    title: &'static str,
    /// How the name of its file may start.
    files: &'static [&'static str],
    /// Its arguments, and the settings that have replaced them. Search has a table of its own.
    arguments: &'static [(&'static str, &'static str)],
}

const REDIS_8_8: i64 = 80800;

static MODULES: [Module; 5] = [
    Module {
        name: "bf",
        version: REDIS_8_8,
        categories: &["bloom", "cuckoo", "cms", "topk", "tdigest"],
        options: "",
        title: "RedisBloom",
        files: &["redisbloom", "rebloom"],
        arguments: &[
            ("ERROR_RATE", "bf-error-rate"),
            ("INITIAL_SIZE", "bf-initial-size"),
            ("CF_MAX_EXPANSIONS", "cf-max-expansions"),
        ],
    },
    Module {
        name: "ReJSON",
        version: REDIS_8_8,
        categories: &["json"],
        options: "handle-io-errors",
        title: "RedisJSON",
        files: &["rejson", "librejson", "redisjson"],
        arguments: &[],
    },
    Module {
        name: "search",
        version: REDIS_8_8,
        categories: &["search"],
        options: "handle-io-errors",
        title: "RediSearch",
        files: &["redisearch"],
        arguments: &[],
    },
    Module {
        name: "timeseries",
        version: REDIS_8_8,
        categories: &["timeseries"],
        options: "handle-io-errors",
        title: "RedisTimeSeries",
        files: &["redistimeseries"],
        arguments: &[
            ("COMPACTION_POLICY", "ts-compaction-policy"),
            ("RETENTION_POLICY", "ts-retention-policy"),
            ("DUPLICATE_POLICY", "ts-duplicate-policy"),
            ("CHUNK_SIZE_BYTES", "ts-chunk-size-bytes"),
            ("ENCODING", "ts-encoding"),
            ("CHUNK_TYPE", "ts-encoding"),
            ("IGNORE_MAX_TIME_DIFF", "ts-ignore-max-time-diff"),
            ("IGNORE_MAX_VAL_DIFF", "ts-ignore-max-val-diff"),
            ("NUM_THREADS", "ts-num-threads"),
        ],
    },
    Module {
        name: "vectorset",
        version: 1,
        categories: &["vectorset"],
        options: "handle-io-errors|handle-repl-async-load",
        title: "vectorset",
        files: &["vset"],
        arguments: &[],
    },
];

impl Module {
    /// Those that have a type among the shard's descriptors.
    pub(crate) fn built_in() -> impl Iterator<Item = &'static Self> {
        (MODULES.iter()).filter(|module| acl_categories().contains(&module.categories[0]))
    }

    fn usage(&self) -> String {
        let names = Vec::from_iter(self.arguments.iter().map(|(argument, _)| *argument));
        match names.is_empty() {
            true => format!("{} takes no arguments", self.title),
            false => format!(
                "{} takes {}, each with a value",
                self.title,
                names.join(", ")
            ),
        }
    }
}

impl Config {
    pub(super) fn load_module(&mut self, values: &[Vec<u8>]) -> Result<(), String> {
        let (path, arguments) = values.split_first().ok_or("a value is missing")?;
        let file = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
        let file = file.to_ascii_lowercase();
        let is_named = |start: &&str| file.starts_with(start.as_bytes());
        let Some(module) = Module::built_in().find(|module| module.files.iter().any(is_named))
        else {
            let titles = Vec::from_iter(Module::built_in().map(|module| module.title));
            return Err(format!(
                "Tessera does not have the module '{}'; only these are built in: {}",
                path.escape_ascii(),
                titles.join(", ")
            ));
        };
        if module.name == "search" {
            return self.read_search_arguments(arguments);
        }
        for pair in arguments.chunks(2) {
            let known = (module.arguments.iter())
                .find(|(argument, _)| pair[0].eq_ignore_ascii_case(argument.as_bytes()))
                .and_then(|(_, name)| table::find(name.as_bytes()));
            let (Some((setting, name)), [_, value]) = (known, pair) else {
                return Err(module.usage());
            };
            (setting.set(self, value)).map_err(|cause| format!("{name}: {cause}"))?;
        }
        Ok(())
    }
}
