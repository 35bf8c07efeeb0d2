//! The server as a service of the system: its log, its pidfile, and its supervisor.

mod log_line;
pub(crate) mod logging;
pub(crate) mod supervision;
