#![no_main]

use tessera_fuzz::ARRAYS;

libfuzzer_sys::fuzz_target!(init: ARRAYS.seed_payloads(), |input: &[u8]| ARRAYS.run_payload(input));
