//! The `ottla` command.

fn main() {
    ottla_cli::main()
}
