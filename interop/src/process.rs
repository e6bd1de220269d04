//! Child processes and folders that do not outlive this process, however it ends.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
pub use rustix::process::Signal;

use crate::wait::within;

/// Runs a shell command if this process dies, since destructors do not run for statics or after
/// SIGKILL. The shell waits on a pipe that only this process holds open.
#[derive(Debug)]
struct Watchdog(Child);

impl Watchdog {
    fn new(action: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let shell = Command::new("sh")
            .args(["-c", &format!("read _; {action}"), "ottla-watchdog"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a Ctrl-C, which is one of the deaths that it cleans up after.
            .process_group(0)
            .spawn()?;
        Ok(Self(shell))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
#[derive(Debug)]
pub struct Scratch {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    /// Creates an empty folder.
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("ottla-").tempdir()?;
        // The pause lets the processes that write here die first.
        let watchdog = Watchdog::new(r#"sleep 1; rm -rf "$1""#, folder.path())?;
        Ok(Self { folder, _watchdog: watchdog })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// A child process, killed when dropped.
#[derive(Debug)]
pub struct Process {
    name: String,
    running: Mutex<Running>,
    stderr: PathBuf,
    _scratch: Scratch,
}

#[derive(Debug)]
struct Running {
    child: Child,
    /// Dismissed as soon as the child is reaped, because its id may then be given to a stranger.
    watchdog: Option<Watchdog>,
}

impl Process {
    /// Starts `command`. A thread gives `on_line` each line of its standard output, and drops it at the end.
    pub fn spawn(
        name: &str,
        command: &mut Command,
        mut on_line: impl FnMut(String) + Send + 'static,
    ) -> Result<Self> {
        let scratch = Scratch::new()?;
        let stderr = scratch.path().join("stderr");
        let mut child = command
            // A backtrace follows its error, and would push that out of the last words.
            .env("RUST_BACKTRACE", "0")
            .env("RUST_LIB_BACKTRACE", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&stderr)?)
            .spawn()
            .with_context(|| {
                format!("cannot start {name} ({})", command.get_program().display())
            })?;
        let stdout = BufReader::new(child.stdout.take().context("no standard output")?);
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).for_each(&mut on_line));
        let watchdog = Some(Watchdog::new(r#"kill -9 "$1""#, child.id().to_string())?);
        Ok(Self {
            name: name.to_owned(),
            running: Mutex::new(Running { child, watchdog }),
            stderr,
            _scratch: scratch,
        })
    }

    fn running(&self) -> std::sync::MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.running().child.id()
    }

    /// Takes its standard input.
    pub fn stdin(&self) -> Result<ChildStdin> {
        self.running().child.stdin.take().context("standard input is already taken")
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        let mut running = self.running();
        let status = running.child.try_wait()?;
        if status.is_some() {
            running.watchdog = None;
        }
        Ok(status)
    }

    /// Fails, with its last words, if it has ended.
    pub fn ensure_alive(&self) -> Result<()> {
        let status = self.status()?;
        ensure!(
            status.is_none(),
            "{} has ended ({}):\n{}",
            self.name,
            status.unwrap_or_default(),
            self.last_words()
        );
        Ok(())
    }

    /// Sends it a signal. Fails if it has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.ensure_alive()?;
        Ok(rustix::process::kill_process(Pid::from_child(&self.running().child), signal)?)
    }

    /// Waits for it to end.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let ended = async {
            loop {
                if let Some(status) = self.status()? {
                    return Ok(status);
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        within(&format!("{} to end", self.name), ended).await.with_context(|| self.last_words())?
    }

    /// All that it has written to standard error.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    /// As [`stderr`](Self::stderr), which is empty from then on.
    pub fn take_stderr(&self) -> Result<String> {
        let text = self.stderr();
        fs::remove_file(&self.stderr)?;
        Ok(text)
    }

    /// The end of its standard error.
    pub fn last_words(&self) -> String {
        let text = self.stderr();
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut running = self.running();
        let _ = running.child.kill();
        running.watchdog = None;
        let _ = running.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_watchdog_kills_even_a_stopped_child_when_its_pipe_closes() -> Result<()> {
        let process = Process::spawn("sleep", Command::new("sleep").arg("600"), drop)?;
        process.signal(Signal::STOP)?;
        drop(process.running().watchdog.as_mut().context("no watchdog")?.0.stdin.take());
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&process.wait().await?), Some(9));
        Ok(())
    }

    #[tokio::test]
    async fn a_child_is_told_to_print_no_backtrace() -> Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", "echo $RUST_BACKTRACE $RUST_LIB_BACKTRACE >&2"]);
        command.envs([("RUST_BACKTRACE", "1"), ("RUST_LIB_BACKTRACE", "1")]);
        let process = Process::spawn("member", &mut command, drop)?;
        process.wait().await?;
        assert_eq!(process.last_words(), "0 0");
        Ok(())
    }

    #[tokio::test]
    async fn an_early_end_is_reported_with_what_the_child_said() -> Result<()> {
        let process = Process::spawn(
            "broker",
            Command::new("sh").args(["-c", "echo no disk >&2; exit 3"]),
            drop,
        )?;
        process.wait().await?;
        let error = process.ensure_alive().unwrap_err().to_string();
        assert_eq!(error, "broker has ended (exit status: 3):\nno disk");
        Ok(())
    }
}
