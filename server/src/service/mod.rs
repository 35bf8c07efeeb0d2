//! The server as a service of the system: its log, its pidfile, and its supervisor.

mod log_line;
pub(crate) mod logging;
pub(crate) mod oom_score;
pub(crate) mod supervision;

/// The log's lines and the process's score both depend on the role.
pub(crate) fn set_role(is_replica: bool) {
    logging::set_role(is_replica);
    oom_score::set_role(is_replica);
}
