//! The `quorate` binary.

fn main() -> std::process::ExitCode {
    quorate::command_line()
}
