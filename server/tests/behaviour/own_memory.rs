//! The memory that the server takes for itself.

use tessera_protocol::Frame;

use crate::support::client::Client;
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
        assert!(eventually(
            || clients[0].info("tessera_mem_spare_buffers") == 0
        ));
        let kept = || server.process_size("RssAnon").saturating_sub(before);
        let is_given_back = eventually(|| kept() < SHARDS as u64 * (3 << 19));
        assert!(is_given_back, "{driver}: {}", kept());
        for client in &mut clients {
            client.check(&format!("ECHO {value}"), &format!(r#""{value}""#));
        }
    }
}

/// An owner's bytes in MEMORY STATS.
fn owned_by(client: &mut Client, owner: &str) -> i64 {
    let Frame::Array(items) = client.run("MEMORY STATS") else {
        panic!("MEMORY STATS gives an array");
    };
    let name = Frame::Bulk(format!("tessera.{owner}").into());
    match items.iter().skip_while(|item| **item != name).nth(1) {
        Some(Frame::Integer(bytes)) => *bytes,
        _ => panic!("{owner} is no owner"),
    }
}

#[test]
fn each_owner_is_charged_with_its_own_memory() {
    const MB: i64 = 1_000_000;
    let server = Server::tessera(4, &[]);
    let (mut admin, mut writer) = (server.connect(), server.connect());
    let (empty, large) = (owned_by(&mut admin, "data"), "x".repeat(MB as usize));
    assert_eq!(admin.info("used_memory"), empty as u64);
    let fixed = admin.info("tessera_mem_fixed");
    assert!((100_000..=admin.info("allocator_allocated")).contains(&fixed));

    writer.pipeline(["MULTI".into(), format!("SET a {large}")]);
    assert!(eventually(|| owned_by(&mut admin, "clients") >= MB));
    let buffers = admin.info("mem_clients_normal");
    assert_eq!(admin.info("mem_not_counted_for_evict"), buffers);
    assert_eq!(admin.info("used_memory"), empty as u64 + buffers);

    writer.check("EXEC", "[OK]");
    assert!(eventually(|| owned_by(&mut admin, "clients") == 0));
    let data = owned_by(&mut admin, "data");
    assert!((MB..MB * 11 / 10).contains(&(data - empty)));

    admin.call(&["SCRIPT", "LOAD", &format!("return '{large}'")]);
    assert!((2 * MB..5 * MB).contains(&owned_by(&mut admin, "scripts")));
    assert_eq!(admin.info("used_memory"), data as u64);
    admin.check("SCRIPT FLUSH", "OK");
    assert!(eventually(|| owned_by(&mut admin, "scripts") == 0));
}
