//! The memory that the server takes for itself.

use crate::support::eventually;
use crate::support::server::Server;

const DRIVERS: [&str; 2] = ["io_uring", "mio"];
const PER_SHARD: u64 = 500_000;

#[test]
fn an_empty_shard_is_resident_in_under_half_a_megabyte() {
    for driver in DRIVERS {
        let [one, many] = [1, 64].map(|shards| {
            let server = Server::tessera(shards, &["--io-driver", driver]);
            (0..shards).for_each(|_| server.connect().check("DBSIZE", "0"));
            // Each core has then done all of its periodic work.
            std::thread::sleep(std::time::Duration::from_millis(600));
            server.process_size("VmRSS")
        });
        let each = (many - one) / 63;
        assert!(each < PER_SHARD, "{driver}: {each}");
    }
}

#[test]
fn the_buffers_of_a_burst_are_given_back() {
    const SHARDS: usize = 4;
    for driver in DRIVERS {
        let server = Server::tessera(SHARDS, &["--io-driver", driver]);
        let mut clients: Vec<_> = (0..32).map(|_| server.connect()).collect();
        (clients.iter_mut()).for_each(|client| client.check("DBSIZE", "0"));
        let before = server.process_size("RssAnon");
        let value = "x".repeat(7000);
        for round in 0..30 {
            let requests = format!("SET {round} {value}\r\nGET {round}\r\n");
            let depth = if round < 25 { 2 } else { 40 };
            (clients.iter_mut()).for_each(|client| client.write(requests.repeat(depth).as_bytes()));
            for client in &mut clients {
                (0..2 * depth).for_each(|_| drop(client.read()));
            }
        }
        let kept = || server.process_size("RssAnon").saturating_sub(before);
        let is_given_back = eventually(|| kept() < SHARDS as u64 * (3 << 19));
        assert!(is_given_back, "{driver}: {}", kept());
        for client in &mut clients {
            client.check(&format!("ECHO {value}"), &format!(r#""{value}""#));
        }
    }
}
