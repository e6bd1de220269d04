//! Downloads and builds of other people's software, kept outside the checkout.
//!
//! The folder is `$OTTLA_CACHE`, or `~/.cache/ottla`. An entry is named for a checksum of its sources and
//! made under a file lock, so any number of checkouts and processes can share it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Version;

/// A path under `interop/`.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn root() -> Result<PathBuf> {
    let root = match std::env::var_os("OTTLA_CACHE") {
        Some(root) => std::path::absolute(root)?,
        None => std::env::home_dir().context("set HOME or OTTLA_CACHE")?.join(".cache/ottla"),
    };
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    Ok(root)
}

/// The source files at or under `path`, in a fixed order.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.ends_with("target") {
        return Ok(Vec::new());
    }
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut all = Vec::new();
    for entry in fs::read_dir(path)? {
        all.extend(files(&entry?.path())?);
    }
    all.sort();
    Ok(all)
}

async fn entry(
    name: &str,
    sources: &[&str],
    make: impl FnOnce(&Path) -> Result<()> + Send + 'static,
) -> Result<PathBuf> {
    let mut checksum = crc32fast::Hasher::new();
    for path in sources {
        for file in files(&source(path))? {
            checksum.update(
                &fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?,
            );
        }
    }
    let name = format!("{name}-{:08x}", checksum.finalize());
    let root = root()?;
    tokio::task::spawn_blocking(move || {
        let lock = File::create(root.join(format!("{name}.lock")))?;
        lock.lock()?;
        let folder = root.join(&name);
        let ready = folder.join(".ready");
        if !ready.exists() {
            eprintln!("preparing {}", folder.display());
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir(&folder)?;
            make(&folder)?;
            File::create(ready)?;
        }
        Ok(folder)
    })
    .await?
}

/// Runs a command to its end. A failure carries what it printed.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().with_context(|| format!("cannot run {program}; is it installed?"))?;
    ensure!(
        output.status.success(),
        "{program} failed ({}):\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn copy_dependencies(pom: &str, folder: &Path) -> Command {
    let mut command = Command::new("mvn");
    command
        .args(["--batch-mode", "--quiet", "--file"])
        .arg(source(pom))
        .arg("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
        .arg("-DincludeScope=runtime")
        .arg(format!("-DoutputDirectory={}", folder.display()));
    command
}

/// A folder with what a file of `peers/maven` depends on. The names have no versions.
pub async fn maven(name: &str) -> Result<PathBuf> {
    let pom = format!("peers/maven/{name}.xml");
    let sources = [&*pom.clone()];
    entry(name, &sources, move |folder| {
        run(copy_dependencies(&pom, folder).arg("-Dmdep.stripVersion=true"))
    })
    .await
}

async fn jars(version: Version) -> Result<PathBuf> {
    let (scala, zookeeper) = match version {
        Version::V4_4 | Version::V3_9 => ("2.13", "3.8.4"),
        Version::V2_8 => ("2.13", "3.5.9"),
        Version::V2_1 => ("2.12", "3.5.9"),
    };
    let name = format!("kafka-{version}");
    let folder = entry(&name, &["kafka/pom.xml"], move |folder| {
        run(copy_dependencies("kafka/pom.xml", folder)
            .arg("-DexcludeArtifactIds=slf4j-log4j12,slf4j-reload4j,logback-classic")
            .arg(format!("-Dkafka.version={version}"))
            .arg(format!("-Dscala.version={scala}"))
            .arg(format!("-Dzookeeper.version={zookeeper}")))
    });
    Ok(folder.await?.join("*"))
}

/// The class path of a Kafka release together with the programs in `peers/java`.
pub async fn class_path(version: Version) -> Result<OsString> {
    let newest = jars(Version::default()).await?;
    let classes = entry("java", &["peers/java"], move |folder| {
        run(Command::new("javac")
            .args(["-proc:none", "-d"])
            .arg(folder)
            .arg("-cp")
            .arg(newest)
            .args(files(&source("peers/java"))?))
    });
    Ok(std::env::join_paths([classes.await?, jars(version).await?])?)
}

/// A JVM with a Kafka release on its class path, set to start quickly. The caller adds the main class.
pub async fn java(version: Version) -> Result<Command> {
    let mut command = java_at_full_speed(version).await?;
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    Ok(command)
}

/// As [`java`], with the JVM's own choice of compilers and collector.
pub async fn java_at_full_speed(version: Version) -> Result<Command> {
    let mut command = Command::new("java");
    command.arg("-cp").arg(class_path(version).await?).args([
        "-XX:-UsePerfData",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    ]);
    Ok(command)
}

/// A script of `peers/python`, run with librdkafka's `confluent-kafka` wheel.
pub async fn python(script: &str) -> Result<Command> {
    const REQUIREMENTS: &str = "peers/python/requirements.txt";
    let environment = entry("python", &[REQUIREMENTS], |folder| {
        run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        run(Command::new(folder.join("bin/pip"))
            .args(["install", "--requirement"])
            .arg(source(REQUIREMENTS)))
    });
    let mut command = Command::new(environment.await?.join("bin/python"));
    command.arg(source("peers/python").join(script));
    Ok(command)
}

/// A program of `peers/go`.
pub async fn go(program: &str) -> Result<Command> {
    let programs = entry("go", &["peers/go"], |folder| {
        run(Command::new("go")
            .current_dir(source("peers/go"))
            .args(["build", "-buildvcs=false", "-trimpath", "-o"])
            .arg(folder)
            .arg("./..."))
    });
    Ok(Command::new(programs.await?.join(program)))
}

/// A program of `peers/rust`, built for release.
pub async fn rust(package: &str) -> Result<Command> {
    let (target, name) = (root()?.join("rust-peers"), package.to_owned());
    let programs = entry(package, &["peers/rust", "src/bin/bench/job.rs"], move |folder| {
        // Checkouts share the target folder, and so the path of the program.
        let lock = File::create(target.with_extension("lock"))?;
        lock.lock()?;
        run(Command::new(env!("CARGO"))
            .current_dir(source("peers/rust"))
            .args(["build", "--release", "--locked", "--package", &name, "--target-dir"])
            .arg(&target))?;
        Ok(fs::copy(target.join("release").join(&name), folder.join(&name)).map(drop)?)
    });
    Ok(Command::new(programs.await?.join(package)))
}
