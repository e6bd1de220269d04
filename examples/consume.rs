//! Prints the records of topics: `cargo run --example consume -- -b localhost:9092 orders`.
//!
//! It is `ottla consume`, whose code is in `cli/src/consume/`, except that it also joins a group
//! that only its settings name.

fn main() {
    ottla_cli::examples::consume()
}
