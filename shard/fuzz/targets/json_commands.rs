#![no_main]

use tessera_fuzz::JSON;

libfuzzer_sys::fuzz_target!(init: JSON.seed_commands(), |input: &[u8]| JSON.run_commands(input));
