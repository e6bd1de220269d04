//! `sql_offsets` as real processes that share a file, against the test cluster over loopback TCP.

use std::{fs, time::Duration};

use ottla_testkit::Cluster;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep},
};
use tokio_rusqlite::rusqlite::Connection;

/// A flush interval that no test outlasts.
const NEVER: u64 = 3_600_000;

async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

struct Stage {
    cluster: Cluster,
    folder: TempDir,
}

impl Stage {
    fn new(settings: &str) -> Self {
        let (cluster, folder) = (Cluster::builder().listen().unwrap(), TempDir::new().unwrap());
        cluster.create_topic("orders", 4);
        fs::write(folder.path().join("settings"), settings).unwrap();
        Self { cluster, folder }
    }

    fn produce(&self, each: i64) {
        for partition in self.cluster.partitions("orders") {
            let end = partition.end_offset();
            partition.append(
                (end..end + each).map(|n| format!("'{}' {n}", partition.topic_partition())),
            );
        }
    }

    fn start(&self, group: &str, flush_interval: u64) -> Member {
        let test = std::env::current_exe().unwrap();
        let example = test.ancestors().nth(2).unwrap().join("examples/sql_offsets");
        let output = NamedTempFile::new().unwrap();
        let child = Command::new(example)
            .args(["orders", "db", "-c", "settings", "-g", group])
            .args(["-b", &self.cluster.bootstrap_servers()])
            .args(["--flush-interval", &flush_interval.to_string()])
            .current_dir(self.folder.path())
            .stdout(output.reopen().unwrap())
            .kill_on_drop(true)
            .spawn()
            .expect("`cargo test` builds the example only when it is not given `--test`");
        Member { child, output }
    }

    fn database(&self) -> Connection {
        let database = Connection::open(self.folder.path().join("db")).unwrap();
        database.busy_timeout(Duration::from_secs(60)).unwrap();
        database
    }

    /// 0 until the table exists.
    fn rows(&self) -> i64 {
        self.database().query_row("SELECT count(*) FROM records", [], |row| row.get(0)).unwrap_or(0)
    }

    async fn all_stored(&self) {
        let total = self.cluster.partitions("orders").iter().map(|p| p.end_offset()).sum();
        eventually("every record", || self.rows() >= total).await;
    }

    #[track_caller]
    fn assert_exactly_once(&self) {
        let database = self.database();
        let query = "SELECT offset, value FROM records WHERE partition = ? ORDER BY rowid";
        let mut query = database.prepare(query).unwrap();
        for partition in self.cluster.partitions("orders") {
            let rows = query
                .query_map([partition.topic_partition().partition()], |row| row.try_into())
                .unwrap();
            let rows: Vec<(i64, Vec<u8>)> = rows.map(Result::unwrap).collect();
            let log = partition.records().into_iter();
            let log: Vec<_> =
                log.map(|(at, record)| (at, record.value().unwrap().to_vec())).collect();
            assert!(
                rows == log,
                "{}: {} rows for {}",
                partition.topic_partition(),
                rows.len(),
                log.len()
            );
        }
    }
}

struct Member {
    child: Child,
    output: NamedTempFile,
}

impl Member {
    async fn prints(&self, text: &str) {
        eventually(text, || fs::read_to_string(&self.output).unwrap().contains(text)).await;
    }

    async fn stop(mut self, signal: Signal) -> bool {
        let pid = Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
        eventually("the exit", || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().await.unwrap().success()
    }
}

async fn survives_sigkill_and_rebalances(settings: &str) {
    let stage = Stage::new(settings);
    let group = stage.cluster.group("g");
    // Its timer fires in the middle of callbacks.
    let survivor = stage.start("g", 1);
    survivor.prints("assigned {orders").await;
    let known = group.members()[0].id.clone();
    for round in 0..6 {
        let victim = stage.start("g", 20);
        let lives = async {
            victim.prints("assigned {orders").await;
            let before = stage.rows();
            eventually("more rows", || stage.rows() > before + 100).await;
        };
        let traffic = eventually("the end of the traffic", || {
            stage.produce(5);
            false
        });
        tokio::select! {
            () = lives => {}
            () = traffic => {}
        }
        stage.produce(500);
        let signal = if round == 3 { Signal::TERM } else { Signal::KILL };
        assert_eq!(victim.stop(signal).await, signal == Signal::TERM);
        // As the session timeout would, only sooner.
        for dead in group.members().iter().filter(|member| member.id != known) {
            group.evict(&dead.id);
        }
    }
    stage.all_stored().await;
    assert!(survivor.stop(Signal::INT).await);
    stage.assert_exactly_once();
}

#[tokio::test]
async fn each_record_lands_once_across_sigkill_in_an_eager_group() {
    survives_sigkill_and_rebalances("heartbeat.interval.ms=100").await;
}

#[tokio::test]
async fn each_record_lands_once_across_sigkill_in_a_cooperative_group() {
    let settings = "heartbeat.interval.ms=100\npartition.assignment.strategy=cooperative-sticky";
    survives_sigkill_and_rebalances(settings).await;
}

#[tokio::test]
async fn each_record_lands_once_across_sigkill_under_the_consumer_protocol() {
    survives_sigkill_and_rebalances("group.protocol=consumer").await;
}

#[tokio::test]
async fn a_zombie_is_fenced_by_the_stored_offset() {
    let stage = Stage::new("");
    // A member of another group is a zombie that never finds out.
    let zombie = stage.start("zombies", NEVER);
    zombie.prints("assigned {orders").await;
    let owner = stage.start("g", 10);
    stage.produce(10);
    stage.all_stored().await;
    assert!(owner.stop(Signal::TERM).await);

    // Enough to make it flush, both what it is fenced for and then the rest.
    stage.produce(5000);
    zombie.prints("fenced").await;
    eventually("the zombie to go on", || stage.rows() > 40).await;
    assert!(zombie.stop(Signal::TERM).await);
    let _owner = stage.start("g", 10);
    stage.all_stored().await;
    stage.assert_exactly_once();
}

#[tokio::test]
async fn a_transaction_that_fails_halfway_ends_the_program_and_loses_nothing() {
    let stage = Stage::new("");
    let mut member = stage.start("g", 10);
    member.prints("assigned {orders").await;
    let trigger = "CREATE TRIGGER full BEFORE INSERT ON records WHEN new.offset = 5
                   BEGIN SELECT raise(ABORT, 'the disk is full'); END";
    stage.database().execute_batch(trigger).unwrap();
    stage.produce(10);
    eventually("the exit", || member.child.try_wait().unwrap().is_some()).await;
    assert_eq!((member.child.wait().await.unwrap().code(), stage.rows()), (Some(1), 0));

    stage.database().execute_batch("DROP TRIGGER full").unwrap();
    let _member = stage.start("g", 10);
    stage.all_stored().await;
    stage.assert_exactly_once();
}
