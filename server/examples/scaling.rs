//! One trial of the scaling benchmark. `scripts/scaling` builds and runs it.

fn main() -> std::process::ExitCode {
    tessera_server::scaling::main()
}
