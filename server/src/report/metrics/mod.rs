//! `metrics-port`: Prometheus text at /metrics, readiness at /healthz, and liveness at /livez.

mod commands;
mod fields;
mod http;
mod page;
mod text;

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::time::{Duration, Instant};

use self::http::Response;
use super::health;
use crate::host::process;
use crate::server::Server;

/// The page is made at most this often, however many clients ask.
const PAGE_LIFETIME: Duration = Duration::from_millis(100);
const UNAVAILABLE: &str = "503 Service Unavailable";

/// Serves on a thread of its own, unless there are no listeners. They must be non-blocking.
pub(crate) fn spawn(server: &'static Server, listeners: Vec<TcpListener>) -> io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let serve = move || {
        let mut site = Site { server, page: None };
        http::serve(&listeners, |path| site.answer(path))
    };
    process::spawn("metrics", serve)
}

struct Site<'a> {
    server: &'a Server,
    page: Option<(Instant, Rc<str>)>,
}

impl Site<'_> {
    fn answer(&mut self, path: &str) -> Response {
        match path {
            "/metrics" => {
                (self.page).take_if(|(made, _)| made.elapsed() >= PAGE_LIFETIME);
                let make = || {
                    let page = page::render(self.server).into();
                    (Instant::now(), page)
                };
                Response::new("200 OK", self.page.get_or_insert_with(make).1.clone())
            }
            "/healthz" => match health::why_unready(self.server) {
                causes if causes.is_empty() => Response::new("200 OK", "ready\n"),
                causes => Response::new(UNAVAILABLE, causes),
            },
            "/livez" => match health::why_dead(self.server) {
                None => Response::new("200 OK", "live\n"),
                Some(cause) => Response::new(UNAVAILABLE, cause),
            },
            _ => Response::new(
                "404 Not Found",
                "There are /metrics, /healthz and /livez.\n",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Conditions;

    #[test]
    fn the_server_is_not_ready_while_it_loads() {
        let server = crate::startup::idle_server(1);
        let mut site = Site { server, page: None };
        server.gate.set(Conditions::LOADING, true);
        assert_eq!(site.answer("/healthz").status, "503 Service Unavailable");
        assert_eq!(site.answer("/livez").status, "200 OK");
        assert!(
            site.answer("/metrics")
                .body
                .contains("\nredis_loading_dump_file 1\n")
        );
        server.gate.set(Conditions::LOADING, false);
        assert_eq!(site.answer("/healthz").status, "200 OK");
    }
}
