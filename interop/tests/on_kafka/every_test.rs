//! Runs all the other tests of this program, and tells those that failed on Kafka from those that
//! turned out to need the testkit.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

const MARK: &str = "needs the testkit: ";

/// Tests that use no hook and still cannot run here, by the start of their names.
const EXCEPTIONS: &[&str] = &[
    // It makes 64 clusters.
    "acks::rebalances::work_discarded_by_a_revoke_never_counts_as_done",
    // They wait for the broker to end a session.
    "acks::finished::finished_offsets_survive_a_crash",
    "groups::static_members::partitions_move_on_when_the_session_ends",
    // The stand-in writes every batch uncompressed.
    "fetching::logs::batch_past_the_decompression_limit_names_the_setting",
    "fetching::logs::decoding_tasks_decompress_before_any_poll",
    // The stand-in adds time to each round of a rebalance.
    "groups::classic::handover_waits_for_the_revoke_and_not_for_a_heartbeat_interval",
    // Kafka converts a classic group that has members, which the testkit cannot.
    "groups::next_gen::group_changes_protocol_while_it_is_empty",
    // The broker matches the pattern, and knows the topics only by their aliases.
    "groups::next_gen::pattern_is_left_to_the_broker",
    "groups::next_gen::static_member_that_restarts_with_names_drops_its_old_pattern",
    "commits::expiry::writing_again_does_not_stop_a_processor_whose_pattern_loses_a_topic::next_gen",
    "commits::starts::start_of_a_patterns_new_match_is_committed::next_gen",
    "topics::new_partitions::latest_is_obeyed_in_a_patterns_new_match::next_gen",
    "topics::new_partitions::new_pattern_starts_at_the_end::next_gen",
    "topics::new_partitions::patterns_new_match_is_read_from_when_it_was_last_missing::next_gen",
    "topics::changes::pattern_and_names_replace_each_other::next_gen",
    "topics::changes::pattern_follows_topics_as_they_come_and_go::next_gen",
    "topics::patterns::topic_that_returns_long_after_its_deletion_is_read_from_its_start::next_gen",
    "topics::subscriptions::same_pattern_changes_nothing_and_another_replaces_it::next_gen",
];

/// If fewer pass, something that they all use has come to need the testkit.
const AT_LEAST: usize = 400;

/// Ends a test that has asked for something that only the testkit can do.
pub(crate) fn needs_the_testkit() -> ! {
    // Unlike `eprintln!`, this is not captured.
    let line = format!("{MARK}{}\n", std::thread::current().name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    panic!("this test needs the testkit");
}

#[test]
fn that_needs_no_hook_passes() {
    let mut others = Command::new(std::env::current_exe().unwrap());
    others.args(["--test-threads", "10", "--color", "never", "--skip", "every_test::"]);
    others.args(EXCEPTIONS.iter().flat_map(|name| ["--skip", name]));
    let output = others.env_remove("RUST_TEST_NOCAPTURE").output().unwrap();
    let [report, marks] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(report.contains("\ntest result: "), "the tests did not end:\n{report}\n{marks}");

    let hooked: BTreeSet<_> = marks.lines().filter_map(|line| line.strip_prefix(MARK)).collect();
    let ended = |outcome| {
        let lines = report.lines().filter_map(|line| line.strip_prefix("test "));
        let names = lines.filter_map(|line| line.strip_suffix(outcome));
        Vec::from_iter(names.filter(|name| !hooked.contains(name)))
    };
    let (passed, failed) = (ended(" ... ok"), ended(" ... FAILED"));
    for name in &failed {
        let mut parts = report.split("\nfailures:").flat_map(|part| part.split("\n---- "));
        let said = parts.find(|part| part.starts_with(&format!("{name} stdout")));
        println!("---- {}", said.unwrap_or(name));
    }
    println!("{} passed on Kafka, and {} need the testkit", passed.len(), hooked.len());
    assert!(failed.is_empty(), "these failed on Kafka: {failed:#?}");
    assert!(passed.len() >= AT_LEAST);
}
