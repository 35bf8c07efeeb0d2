#![no_main]

use tessera_fuzz::VECTOR_SETS;

libfuzzer_sys::fuzz_target!(init: VECTOR_SETS.seed_commands(), |input: &[u8]| VECTOR_SETS.run_commands(input));
