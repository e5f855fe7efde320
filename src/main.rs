//! The `luffer` command. Its code is in the library, where the Python package finds it too.

fn main() -> std::process::ExitCode {
    luffer::command::run(std::env::args_os())
}
