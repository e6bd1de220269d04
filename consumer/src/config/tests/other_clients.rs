//! Files that Java or librdkafka reads. The interop suite gives the same lines to those clients.

use super::*;

#[test]
fn a_line_that_can_safely_be_ignored_is() {
    for (working, line) in [
        ("security.protocol=PLAINTEXT", "consumer.security.protocol=SASL_SSL"),
        ("security.protocol=PLAINTEXT", "database.ssl.mode=require"),
        ("", "consumer.max.poll.records=7"),
        ("", "zookeeper.connect=127.0.0.1:2181"),
        ("", "topic.metadata.refresh.interval.ms=-1"),
        ("", "config.providers=file\nconfig.providers.file.class=FileConfigProvider"),
        ("", "group.instance.id=one"),
        ("", "partition.assignment.strategy=org.apache.kafka.clients.consumer.StickyAssignor"),
        ("topic.metadata.refresh.interval.ms=100", "metadata.max.age.ms=1000"),
        ("metadata.max.age.ms=900", "topic.metadata.refresh.interval.ms=1000"),
        ("request.timeout.ms=5000", "socket.timeout.ms=60000"),
        ("retry.backoff.max.ms=50", "retry.backoff.ms=200"),
        ("group.id=a\nenable.auto.commit=false", "enable.auto.offset.store=false"),
        ("group.id=a\nenable.auto.commit=true", "auto.commit.enable=false"),
    ] {
        for both in [format!("{working}\n{line}"), format!("{line}\n{working}")] {
            assert_eq!(format!("{:?}", settle(&both)), format!("{:?}", settle(working)), "{both}");
        }
    }
}

#[test]
fn a_protocol_that_is_written_out_leaves_other_security_settings_unused() {
    let lines = "security.protocol=PLAINTEXT\nssl.truststore.location=no/such.jks\n\
                 sasl.mechanism=PLAIN\nsasl.username=alice";
    load(lines).unwrap().validate().unwrap();
    assert_eq!(settle(lines).sasl_mechanism, None);
    settle(
        "bootstrap.servers=PLAINTEXT://a:1\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
            sasl.username=alice\nsasl.password=secret",
    );
}

#[test]
fn a_value_without_an_exact_equal_becomes_the_nearest() {
    for (line, nearest) in [
        ("metadata.max.age.ms=9223372036854775807", "2147483647"),
        ("fetch.max.bytes=0", "1"),
        ("auto.commit.interval.ms=0", "100"),
        (
            "partition.assignment.strategy=org.apache.kafka.clients.consumer.StickyAssignor,range",
            "range",
        ),
    ] {
        assert_eq!(load(line).unwrap().get(line.split_once('=').unwrap().0).unwrap(), nearest);
    }
}

#[test]
fn the_offset_store_cannot_be_off_once_auto_commit_is_back_on() {
    let config =
        load("group.id=a\nenable.auto.offset.store=false\nenable.auto.commit=false").unwrap();
    config.validate().unwrap();
    let error = config.enable_auto_commit(true).validate().unwrap_err();
    assert!(error.to_string().contains("enable.auto.offset.store"), "{error}");
}

#[test]
fn a_surrogate_pair_is_one_character() {
    let line = r#"sasl.jaas.config=M required username="a" password="key\ud83d\udd11";"#;
    let settings =
        settle(&format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{line}"));
    assert_eq!(settings.sasl_password.as_ref().unwrap().expose(), "key🔑");
    assert_refused(r"client.id=half\ud83d", &["line 2", "not valid text"]);
}

#[test]
fn an_error_shows_the_whole_key_that_is_wrong() {
    for key in [
        "ssl.keystore.password.file",
        "SASL_PASSWORD_2",
        "spring.cloud.stream.kafka.binder.configuration.ssl.endpoint.identification.algorithm",
    ] {
        assert!(!assert_refused(&format!("{key}=hunter2"), &[key]).contains("hunter2"));
    }
}

#[test]
#[cfg(feature = "tls")]
fn validation_opens_the_files_that_settings_name() {
    let error = load("security.protocol=SSL\nssl.ca.location=no/such.pem").unwrap().validate();
    assert!(error.unwrap_err().to_string().contains("no/such.pem"));
}

#[test]
fn shared_settings_pass_between_configurations_and_the_rest_stay() {
    let shared = crate::ClientConfig::from(&load("client.id=a\ngroup.id=b").unwrap());
    let config = ConsumerConfig::from(shared.security_protocol(SecurityProtocol::Plaintext));
    let shown = r#"ConsumerConfig { bootstrap.servers: "kafka:9092", client.id: "a", security.protocol: "PLAINTEXT", .. }"#;
    assert_eq!(format!("{config:?}"), shown);
}
