use std::collections::BTreeMap;

use super::*;

#[test]
fn either_clients_names_and_words_take_effect() {
    for (line, key, value) in [
        ("fetch.wait.max.ms=7", "fetch.max.wait.ms", "7"),
        ("auto.commit.enable=FALSE", "enable.auto.commit", "false"),
        ("socket.timeout.ms=9", "request.timeout.ms", "9"),
        ("auto.offset.reset=smallest", "auto.offset.reset", "earliest"),
        ("auto.offset.reset=Largest", "auto.offset.reset", "latest"),
        ("auto.offset.reset=error", "auto.offset.reset", "none"),
        (
            "auto.offset.reset=by_duration:P30DT1.5S",
            "auto.offset.reset",
            "by_duration:PT2592001.5S",
        ),
        ("isolation.level=READ_UNCOMMITTED", "isolation.level", "read_uncommitted"),
        ("security.protocol=sasl_ssl", "security.protocol", "SASL_SSL"),
        ("sasl.mechanisms=scram-sha-512", "sasl.mechanism", "SCRAM-SHA-512"),
        ("ssl.endpoint.identification.algorithm=", "ssl.endpoint.identification.algorithm", "none"),
        ("ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1", "ssl.enabled.protocols", "TLSv1.2"),
        ("receive.buffer.bytes=-1", "socket.receive.buffer.bytes", "0"),
        (
            "partition.assignment.strategy=org.apache.kafka.clients.consumer.\
             CooperativeStickyAssignor, roundrobin,RangeAssignor",
            "partition.assignment.strategy",
            "cooperative-sticky,roundrobin,range",
        ),
    ] {
        assert_eq!(load(line).unwrap().get(key).as_deref(), Some(value), "{line}");
    }
}

#[test]
fn a_bad_value_names_its_key_and_what_is_allowed() {
    for (line, allowed) in [
        ("max.poll.records=0", "from 1 to 2147483647, found \"0\""),
        ("fetch.max.bytes=2147483648", "from 1 to 2147483647"),
        ("session.timeout.ms=45s", "whole milliseconds"),
        ("session.timeout.ms=", "whole milliseconds"),
        ("request.timeout.ms=-1", "whole milliseconds from 1"),
        ("max.poll.interval.ms=9223372036854775807", "to 2147483647"),
        ("auto.commit.interval.ms=-1", "from 1"),
        ("check.crcs=maybe", "true or false"),
        ("isolation.level=committed", "read_committed, read_uncommitted"),
        ("auto.offset.reset=oldest", "earliest, latest, none"),
        ("auto.offset.reset=by_duration:P5M", "days to seconds"),
        ("auto.offset.reset=by_duration:PT1Hx", "days to seconds"),
        ("auto.offset.reset=by_duration:P4000000000D", "100 years"),
        ("partition.assignment.strategy=com.example.Mine", "ConsumerConfig::assignor"),
        ("partition.assignment.strategy=range,range", "twice"),
        ("sasl.mechanism=Kerberos", "GSSAPI"),
        ("ssl.enabled.protocols=TLSv1", "TLSv1.2, TLSv1.3"),
        (r"ssl.ca.location=C:\certs\ca.pem", r"write / or \\"),
    ] {
        let key = format!("`{}`", line.split_once('=').unwrap().0);
        assert_refused(line, &[&key, allowed]);
    }
}

#[test]
fn a_bad_typed_value_is_reported_later_unless_it_is_replaced() {
    let config = ConsumerConfig::new("kafka").max_poll_interval(Duration::MAX);
    assert!(
        config.clone().into_settings().unwrap_err().to_string().contains("max.poll.interval.ms")
    );
    config.max_poll_interval(Duration::from_secs(1)).into_settings().unwrap();

    let long_name = ConsumerConfig::new("kafka").group_id("g".repeat(40_000));
    assert!(long_name.into_settings().unwrap_err().to_string().contains("at most 32767 bytes"));
}

#[test]
fn a_typo_is_refused_with_the_right_name() {
    for (typo, right) in [
        ("bootstrap.server", "bootstrap.servers"),
        ("boostrap.servers", "bootstrap.servers"),
        ("groupid", "group.id"),
        ("groupId", "group.id"),
        ("gruop.id", "group.id"),
        ("Group.Id", "group.id"),
        ("KAFKA_GROUP_ID", "group.id"),
        ("spring.kafka.consumer.auto-offset-reset", "auto.offset.reset"),
        ("enable.autocommit", "enable.auto.commit"),
        ("auto.commit", "enable.auto.commit"),
        ("session.timeout", "session.timeout.ms"),
        ("max.poll.interval.seconds", "max.poll.interval.ms"),
        ("max.fetch.bytes", "fetch.max.bytes"),
        ("ssl.trust.store.location", "ssl.truststore.location"),
        ("ssl.cafile.location", "ssl.ca.location"),
        ("sasl.oauthbearer.extension", "sasl.oauthbearer.extensions"),
    ] {
        let message = ConsumerConfig::default().set(typo, "x").unwrap_err().to_string();
        assert!(message.contains(typo) && message.contains(&format!("`{right}`")), "{message}");

        // A file may be meant for others too, so there only a setting that matters is insisted on.
        let is_tuning = right.ends_with(".ms") || right.ends_with(".bytes");
        assert_eq!(load(&format!("{typo}=x")).is_ok(), is_tuning, "{typo}");
    }
}

#[test]
fn keys_that_mean_nothing_here_change_nothing() {
    let foreign = "key.deserializer=org.apache.kafka.common.serialization.StringDeserializer
        acks=all
        linger.ms=5
        schema.registry.ssl.truststore.location=/other.jks
        producer.bootstrap.servers=other:9092
        queued.min.messages=1
        client.dns.lookup=use_all_dns_ips
        sasl.kerberos.service.name=kafka
        ssl.truststore.type=jks
        ssl.cipher.suites=
        enable.auto.offset.store=true
        topic=orders
        billing.batch.limit=10";
    assert_eq!(format!("{:?}", settle(foreign)), format!("{:?}", settle("")));
}

#[test]
fn a_key_that_would_be_unsafe_to_ignore_is_refused() {
    assert_refused("enable.auto.offset.store=false", &["enable.auto.offset.store", "poll_tracked"]);
    assert_refused("config.providers=env\ngroup.id=${env:GROUP}", &["placeholders"]);
    assert_refused("consumer.security.protocol=SASL_SSL", &["`security.protocol`"]);
    assert_refused("consumer.isolation.level=read_uncommitted", &["`isolation.level`"]);
    assert_refused("ssl.engine.location=hsm.so", &["ssl.engine.location", "rustls_config"]);
    assert_refused("ssl.keystore.type=PKCS11", &["JKS, PKCS12 and PEM"]);
    assert_refused("ssl.pinning=strict", &["never ignored"]);
}

#[test]
fn servers_are_read_as_people_write_them() {
    for (typed, read) in [
        ("a:1,b:2", "a:1,b:2"),
        (" a:1 , b:2, a:1,", "a:1,b:2"),
        ("a:1 b:2;c", "a:1,b:2,c:9092"),
        ("PLAINTEXT://a:1/,INTERNAL://b.example.com.:2", "a:1,b.example.com.:2"),
        ("[::1]:1,[fe80::1%eth0]", "[::1]:1,[fe80::1%eth0]:9092"),
    ] {
        assert_eq!(ConsumerConfig::new(typed).get("bootstrap.servers").unwrap(), read);
    }
    for typed in
        ["", ",", "a:", ":1", "a:0", "a:65536", "a:b", "::1:9092", "[a]:1", "a, 9092", "${A}"]
    {
        let error = ConsumerConfig::new(typed).into_settings().unwrap_err().to_string();
        assert!(error.contains("`bootstrap.servers`") && error.contains("host:port"), "{error}");
    }
    assert!(
        ConsumerConfig::default().into_settings().unwrap_err().to_string().contains("required")
    );
}

#[test]
fn pairs_come_from_any_collection_and_fail_as_a_whole() {
    let map = BTreeMap::from([("group.id".to_owned(), "billing".to_owned())]);
    let mut config = ConsumerConfig::from_pairs(&map).unwrap();
    config.set_all([("group.id", "other"), ("check.crcs", "maybe")]).unwrap_err();
    assert_eq!(config.get("group.id").unwrap(), "billing");
    assert_eq!(config.set("group.id", "").unwrap().get("group.id"), None);
}

#[test]
fn two_names_of_a_setting_that_matters_must_agree() {
    assert_refused(
        "metadata.broker.list=other:9092",
        &["`metadata.broker.list`", "`bootstrap.servers`"],
    );
    assert_refused("ssl.key.pem=a\nssl.keystore.key=b", &["`ssl.keystore.key`", "`ssl.key.pem`"]);
    settle("fetch.max.wait.ms=7\nfetch.wait.max.ms=7");
    assert_eq!(settle("max.poll.records=1\nmax.poll.records=2").max_poll_records, 2);
}

#[test]
fn an_empty_typed_value_is_no_value() {
    let config = ConsumerConfig::new("kafka").group_id("").sasl_password("").ssl_ca_location("");
    let s = config.sasl_jaas_config("").ssl_ca_pem("").into_settings().unwrap();
    assert_eq!((&s.group_id, &s.sasl_password, &s.ssl_ca_location), (&None, &None, &None));
}

#[test]
fn an_assignor_replaces_a_list_that_was_given_as_text() {
    const KEY: &str = "partition.assignment.strategy";
    let mut config = ConsumerConfig::default();
    for _ in 0..2 {
        config.set(KEY, "range").unwrap();
        config = config.assignor(crate::CooperativeStickyAssignor);
        config.set("max.poll.records", "1").unwrap();
        config = config.assignor(crate::RoundRobinAssignor);
        assert_eq!(config.get(KEY).unwrap(), "cooperative-sticky,roundrobin");
    }
}
