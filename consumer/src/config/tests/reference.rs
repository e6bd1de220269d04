//! The table of settings against the manual, and against the defaults that users rely on.

use std::collections::BTreeSet;

use ottla_client::config::{foreign, guarded_keys};

use super::*;

/// A link to the page in `docs/`, which packaging replaces with a copy.
const MANUAL: &str = include_str!("configuration.md");

fn code_spans(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

#[test]
fn the_manual_lists_each_setting_with_its_names_method_and_default() {
    let (_, reference) = MANUAL.split_once("\n## Settings\n").unwrap();
    let rows = reference.lines().filter(|line| line.starts_with("| `"));
    let documented: Vec<_> = rows
        .map(|row| {
            let cells: Vec<_> = row.split('|').map(code_spans).collect();
            (cells[1].join(" "), cells[2].concat(), cells[3].concat())
        })
        .collect();

    let defaults = Settings::default();
    for setting in Settings::TABLE {
        let names = setting.names().collect::<Vec<_>>().join(" ");
        let row = (names, setting.method.into(), (setting.show)(&defaults).unwrap_or_default());
        assert!(documented.contains(&row), "the manual lacks {row:?}");
    }
    assert_eq!(documented.len(), Settings::TABLE.len());
}

#[test]
fn the_manual_lists_each_key_that_is_refused() {
    for guarded in guarded_keys::<Settings>() {
        assert!(MANUAL.contains(&format!("`{}`", guarded.key)), "{}", guarded.key);
    }
}

#[test]
fn no_name_is_used_twice() {
    let mut seen = BTreeSet::new();
    let foreign = guarded_keys::<Settings>()
        .map(|each| each.key)
        .chain([foreign::IGNORED, foreign::PRODUCER_KEYS].concat());
    for name in Settings::TABLE.iter().flat_map(|setting| setting.names()).chain(foreign) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn each_default_reads_back_as_itself() {
    let mut config = ConsumerConfig::default();
    for setting in Settings::TABLE {
        if let Some(default) = config.get(setting.key) {
            assert_eq!(config.set(setting.key, &default).unwrap().get(setting.key), Some(default));
        }
    }
}

#[test]
fn defaults_are_javas_but_for_isolation_and_topic_creation() {
    let s = settle("group.id=billing");
    assert_eq!(s.isolation_level, IsolationLevel::ReadCommitted);
    assert!(!s.allow_auto_create_topics);

    let assignors: Vec<_> = s.assignors.iter().map(|assignor| assignor.name()).collect();
    assert_eq!(assignors, ["range", "cooperative-sticky"]);
    assert_eq!((s.group_protocol, s.auto_offset_reset), (GroupProtocol::Classic, None));
    assert!(s.check_crcs && s.enable_auto_commit && s.exclude_internal_topics);
    assert!(s.ssl_verify_hostname.0 && s.ssl_verify_certificate);
    assert_eq!(s.max_poll_records, 500);
    assert_eq!((s.fetch_max_bytes, s.max_partition_fetch_bytes), (52_428_800, 1_048_576));
    let times =
        [s.session_timeout, s.heartbeat_interval, s.max_poll_interval, s.auto_commit_interval];
    assert_eq!(times, [45, 3, 300, 5].map(Duration::from_secs));
    assert_eq!([s.request_timeout, s.api_timeout], [30, 60].map(Duration::from_secs));
    assert_eq!(s.rebootstrap_trigger, Some(Duration::from_secs(300)));
}
