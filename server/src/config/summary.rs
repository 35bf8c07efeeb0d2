//! What the first lines of the log say of the settings.

use super::Config;
use super::values::Value;
use crate::host::HostMemory;

fn text(value: &impl Value) -> String {
    String::from_utf8_lossy(&value.text()).into_owned()
}

impl Config {
    pub(crate) fn log_those_without_effect(&self) {
        let ignored = Vec::from_iter(self.inert.keys().copied()).join(", ");
        if !ignored.is_empty() {
            tracing::info!(
                "These settings have no effect in Tessera; see docs/configuration.md: {ignored}"
            );
        }
    }

    /// `maxmemory` must have been fitted to the host.
    pub(crate) fn log_summary(&self, host: HostMemory) {
        tracing::info!("Data directory: {:?}", self.dir);
        tracing::info!("Persistence: {}", self.persistence_mode());
        match self.keyspace.maxmemory {
            0 => tracing::info!("Memory budget: no maxmemory, within {host}"),
            bytes => tracing::info!(
                "Memory budget: {:.1} MiB of {host}, policy {}",
                bytes as f64 / f64::from(1 << 20),
                self.policy_name()
            ),
        }
    }

    fn persistence_mode(&self) -> String {
        let settings = &self.persistence;
        let appending = settings.appendonly.then(|| {
            let (folder, fsync) = (text(&settings.appenddirname), text(&settings.appendfsync));
            format!("append-only file in {folder:?} (appendfsync {fsync})")
        });
        let saving = (!settings.save.points.is_empty()).then(|| {
            let (file, points) = (text(&settings.dbfilename), text(&settings.save));
            format!("snapshots to {file:?} (save {points})")
        });
        match Vec::from_iter(appending.into_iter().chain(saving)).join(" and ") {
            modes if modes.is_empty() => "none; only SAVE and BGSAVE write the data".into(),
            modes => modes,
        }
    }
}
