#![no_main]

use tessera_fuzz::search;

libfuzzer_sys::fuzz_target!(init: search::seed_records(), |input: &[u8]| search::run_record(input));
