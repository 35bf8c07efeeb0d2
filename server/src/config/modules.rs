//! `loadmodule`. No code is loaded: the line is accepted if the server has the module's types itself.

use super::{Config, table};

const BLOOM_FILES: [&[u8]; 2] = [b"redisbloom", b"rebloom"];
/// RedisBloom's arguments, and the settings that have replaced them.
const BLOOM_ARGUMENTS: [(&str, &str); 3] = [
    ("ERROR_RATE", "bf-error-rate"),
    ("INITIAL_SIZE", "bf-initial-size"),
    ("CF_MAX_EXPANSIONS", "cf-max-expansions"),
];

impl Config {
    pub(super) fn load_module(&mut self, values: &[Vec<u8>]) -> Result<(), String> {
        let (path, arguments) = values.split_first().ok_or("a value is missing")?;
        let file = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
        let file = file.to_ascii_lowercase();
        if !BLOOM_FILES.iter().any(|name| file.starts_with(name)) {
            return Err(format!(
                "Tessera does not have the module '{}'; only RedisBloom is built in",
                path.escape_ascii()
            ));
        }
        for pair in arguments.chunks(2) {
            let known = (BLOOM_ARGUMENTS.iter())
                .find(|(argument, _)| pair[0].eq_ignore_ascii_case(argument.as_bytes()))
                .and_then(|(_, name)| table::find(name.as_bytes()));
            let (Some((setting, name)), [_, value]) = (known, pair) else {
                let names = BLOOM_ARGUMENTS.map(|(argument, _)| argument).join(", ");
                return Err(format!("RedisBloom takes {names}, each with a value"));
            };
            (setting.set(self, value)).map_err(|cause| format!("{name}: {cause}"))?;
        }
        Ok(())
    }
}
