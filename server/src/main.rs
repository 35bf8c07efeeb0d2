//! `tessera-server`: a thread-per-core, sharded server that replaces Redis.

fn main() -> std::process::ExitCode {
    tessera_server::main()
}
