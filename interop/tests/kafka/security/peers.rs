//! Whether Java and librdkafka connect with a file, which is what ottla is held to.

use std::process::Command;

use super::*;

pub(super) async fn java() -> Result<Command> {
    let mut java = cache::java(Version::default()).await?;
    java.arg(cache::source("tests/kafka/security/Verdicts.java"));
    Ok(java)
}

pub(super) async fn librdkafka() -> Result<Command> {
    cache::python("../../tests/kafka/security/verdicts.py").await
}

/// Has `peer` try each properties file, which must connect or not as the flag beside it says.
pub(super) async fn agrees(mut peer: Command, files: &[(String, bool)]) -> Result<()> {
    let folder = Scratch::new()?;
    for (index, (text, _)) in files.iter().enumerate() {
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, text)?;
        peer.arg(path);
    }
    let output = tokio::task::spawn_blocking(move || peer.output()).await??;
    let verdicts = String::from_utf8(output.stdout)?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(verdicts.lines().count() == files.len(), "{verdicts}{log}");
    for (verdict, (text, connects)) in verdicts.lines().zip(files) {
        ensure!((verdict == "connected") == *connects, "the peer says `{verdict}` to:\n{text}");
    }
    Ok(())
}
