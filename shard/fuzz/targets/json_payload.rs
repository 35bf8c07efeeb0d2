#![no_main]

use tessera_fuzz::JSON;

libfuzzer_sys::fuzz_target!(init: JSON.seed_payloads(), |input: &[u8]| JSON.run_payload(input));
