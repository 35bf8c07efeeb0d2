#![no_main]

use tessera_fuzz::search;

libfuzzer_sys::fuzz_target!(init: search::seed_commands(), |input: &[u8]| search::run_commands(input));
