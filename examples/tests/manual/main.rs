//! The manual's recipes, taken from its pages and run in a group under failures and rebalances.
//!
//! Each module is one recipe, with the stand-ins for the reader's own code filled in.

/// Makes a test under each group protocol of every `async fn NAME(Protocol)`.
macro_rules! under_each_protocol {
    ($($name:ident),*) => {$(
        mod $name {
            use $crate::ordeal::{Protocol, play};

            #[test]
            fn eager() {
                play(super::$name(Protocol::Eager));
            }

            #[test]
            fn cooperative() {
                play(super::$name(Protocol::Cooperative));
            }

            #[test]
            fn next_gen() {
                play(super::$name(Protocol::NextGen));
            }
        }
    )*};
}

mod assignors;
mod callbacks;
mod loops;
mod ordeal;
mod sink;
