//! Results in which each item has succeeded or failed by itself.

use std::collections::BTreeMap;

use anyhow::Result;
use ottla_admin::{Error, Results};
use serde_json::json;

use crate::{
    program::Status,
    terminal::{self, Output},
};

/// What a command has done with a topic or a group.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Created,
    Deleted,
    WouldDelete,
}

pub(crate) fn split<K: Ord, T>(results: Results<K, T>) -> (BTreeMap<K, T>, Vec<Error>) {
    let (mut found, mut failures) = (BTreeMap::new(), Vec::new());
    for (key, result) in results {
        match result {
            Ok(value) => drop(found.insert(key, value)),
            Err(error) => failures.push(error),
        }
    }
    (found, failures)
}

/// Prints a line for each item. `kind` is `topic` or `group`.
pub(crate) fn show<T>(
    kind: &str,
    outcome: Outcome,
    results: Results<String, T>,
    output: Output,
) -> Result<Status> {
    let (action, words) = match outcome {
        Outcome::Created => ("create", "created"),
        Outcome::Deleted => ("delete", "deleted"),
        Outcome::WouldDelete => ("delete", "would delete"),
    };
    let (done, failures) = split(results);
    let executed = outcome != Outcome::WouldDelete;
    for name in done.keys() {
        if output.is_text() {
            output.line(format_args!("{words} {kind} {name}"))?;
        } else {
            Output::json(&[json!({ kind: name, "action": action, "executed": executed })])?;
        }
    }
    if !executed && !done.is_empty() {
        terminal::note("nothing was deleted; add --execute to do it");
    }
    Ok(Status::after(failures))
}
