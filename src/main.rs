//! The `whenready` command.

fn main() -> std::process::ExitCode {
    whenready::main()
}
