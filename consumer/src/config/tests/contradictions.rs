use super::*;

#[test]
fn a_contradiction_names_both_keys() {
    for lines in [
        "group.protocol=consumer\nsession.timeout.ms=45000",
        "group.protocol=consumer\nheartbeat.interval.ms=3000",
        "group.protocol=consumer\npartition.assignment.strategy=range",
        "session.timeout.ms=6000\nheartbeat.interval.ms=6000",
        "prefetch.min.bytes=2\nprefetch.max.bytes=1",
        "fetch.max.bytes=5000\nreceive.message.max.bytes=5000",
        "group.id=\nenable.auto.commit=true",
        "security.protocol=SASL_SSL\nsasl.mechanism=",
        "security.protocol=PLAINTEXT\nbootstrap.servers=SASL_SSL://kafka:9093",
    ] {
        let keys: Vec<_> = lines.lines().map(|line| line.split_once('=').unwrap().0).collect();
        assert_refused(lines, &keys);
    }
}

#[test]
fn a_default_gives_way_to_what_was_set() {
    assert!(!settle("").enable_auto_commit);
    assert_eq!(settle("session.timeout.ms=3000").heartbeat_interval, Duration::from_secs(1));
    assert_eq!(settle("retry.backoff.ms=5000").retry_backoff_max, Duration::from_secs(5));
    assert_eq!(settle("prefetch.max.bytes=1000").prefetch_min_bytes, 1000);
    assert!(settle("fetch.max.bytes=200000000").max_response_bytes > 200_000_000);
    assert_eq!(settle("fetch.max.bytes=2147483647").max_response_bytes, i32::MAX as usize);
    assert_eq!(settle("receive.message.max.bytes=10000").fetch_max_bytes, 5000);
    assert_eq!(settle("metadata.recovery.strategy=none").rebootstrap_trigger, None);
}

#[test]
fn credentials_without_a_protocol_that_sends_them_are_refused() {
    assert_refused("sasl.jaas.config=M required;", &["would be ignored", "SASL_SSL"]);
    assert_refused("ssl.truststore.location=trust.jks", &["would be ignored", "SSL"]);
    let provider = || async { Ok(crate::OAuthToken::new("token")) };
    let error = ConsumerConfig::new("kafka").token_provider(provider).into_settings().unwrap_err();
    assert!(error.to_string().contains("would be ignored"));
}

#[test]
fn a_login_needs_a_user_and_a_password() {
    let plain = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN";
    assert_refused(plain, &["`sasl.username`", "sasl.jaas.config"]);
    assert_refused(&format!("{plain}\nsasl.username=alice"), &["`sasl.password`"]);
}

#[test]
#[cfg(feature = "tls")]
fn a_client_has_one_certificate_and_one_key() {
    let refused = |lines, words| assert_refused(&format!("security.protocol=SSL\n{lines}"), words);
    refused("ssl.certificate.location=a", &["ssl.certificate.location", "ssl.key.location"]);
    refused("ssl.key.location=a", &["ssl.key.location", "ssl.certificate.location"]);
    refused("ssl.keystore.location=a\nssl.key.pem=b", &["ssl.keystore.location", "ssl.key.pem"]);
}

#[test]
#[cfg(not(feature = "tls"))]
fn tls_without_its_feature_is_refused() {
    assert_refused("security.protocol=SSL", &["`tls` feature"]);
}
