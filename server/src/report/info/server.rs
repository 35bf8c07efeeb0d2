//! INFO server and modules.

use std::env;

use nix::sys::utsname::uname;

use super::Report;
use crate::config::{Module, REDIS_VERSION};

pub(super) fn section(report: &mut Report) {
    let (server, config) = (report.server, report.config);
    report.field("redis_version", REDIS_VERSION);
    report.field("tessera_version", env!("CARGO_PKG_VERSION"));
    // As in a Redis that is built outside its repository.
    report.field("redis_git_sha1", "00000000");
    report.field("redis_git_dirty", 0);
    report.field("redis_mode", report.config.mode());
    if let Ok(system) = uname() {
        let parts = [system.sysname(), system.release(), system.machine()];
        report.field("os", parts.map(|part| part.to_string_lossy()).join(" "));
    }
    report.field("arch_bits", usize::BITS);
    let driver = crate::net::driver_in_use();
    report.field("multiplexing_api", driver.replace("mio", "epoll"));
    report.field("io_driver", driver);
    report.field("process_id", std::process::id());
    report.field(
        "process_supervised",
        crate::service::supervision::supervisor(),
    );
    report.field("run_id", &server.run_id);
    let port = Some(config.port).filter(|port| *port != 0);
    report.field("tcp_port", port.unwrap_or(config.transport.tls_port));
    report.field("server_time_usec", report.micros);
    let uptime = (report.now() - server.started_at).max(0) / 1000;
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / (24 * 3600));
    report.field("hz", config.hz);
    report.field("configured_hz", config.hz);
    report.field(
        "executable",
        env::current_exe().unwrap_or_default().display(),
    );
    report.field(
        "config_file",
        config.file.clone().unwrap_or_default().display(),
    );
    report.field("io_threads_active", u8::from(server.order.shards() > 1));
    report.field("tessera_shards", server.order.shards());
}

pub(super) fn modules(report: &mut Report) {
    for module in Module::built_in() {
        let line = format!(
            "name={},ver={},api=1,filters=0,usedby=[],using=[],options=[{}]",
            module.name, module.version, module.options
        );
        report.field("module", line);
    }
}
