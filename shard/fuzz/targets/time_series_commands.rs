#![no_main]

use tessera_fuzz::TIME_SERIES;

libfuzzer_sys::fuzz_target!(init: TIME_SERIES.seed_commands(), |input: &[u8]| TIME_SERIES.run_commands(input));
