//! Prints a group's lag: `cargo run --example lag -- -b localhost:9092 -g billing orders`.
//!
//! It is a short form of `ottla lag`, whose code is in `cli/src/lag/`.

fn main() {
    ottla_cli::examples::lag()
}
