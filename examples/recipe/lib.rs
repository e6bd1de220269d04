//! Puts a block of the manual's code into a test, so that what the test runs is what people read.

use std::{env, fs, path::Path};

use proc_macro::{TokenStream, TokenTree};

/// `recipe!("../docs/commits.md", "struct Batch", without "async fn write(")` expands to the one
/// Rust block of that page which has that text. The path starts at the calling crate.
///
/// Each text after `without` begins one line that is left out. Those are the recipe's stand-ins
/// for the reader's own code, and the test defines them instead.
#[proc_macro]
pub fn recipe(arguments: TokenStream) -> TokenStream {
    let texts = arguments.into_iter().filter_map(|token| match token {
        TokenTree::Literal(text) => Some(text.to_string().trim_matches('"').to_owned()),
        _ => None,
    });
    let code = expand(&Vec::from_iter(texts));
    let code = code.unwrap_or_else(|problem| format!("compile_error!({problem:?});"));
    code.parse().expect("the block is not Rust")
}

fn expand(arguments: &[String]) -> Result<String, String> {
    let [page, mark, stand_ins @ ..] = arguments else {
        return Err("expected a page, and a text to find in one of its blocks".into());
    };
    let path = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join(page);
    let text = fs::read_to_string(&path).map_err(|error| format!("{page}: {error}"))?;

    let blocks = text.split("\n```").filter(|part| part.starts_with("rust") && part.contains(mark));
    let block = only(blocks).ok_or(format!("expected one block of {page} to have `{mark}`"))?;
    let mut lines = Vec::from_iter(block.lines().skip(1));
    for start in stand_ins {
        only(lines.extract_if(.., |line| line.trim_start().starts_with(start)))
            .ok_or(format!("expected one line of that block of {page} to begin `{start}`"))?;
    }
    // The constant makes cargo build the test again when the page changes.
    Ok(format!("const _: &str = include_str!({path:?});\n{}", lines.join("\n")))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
