use ottla_client::{
    ClientConfig,
    config::{Table, value::MOST},
};

use super::*;

fn settle(properties: &str) -> Result<Settings, Error> {
    ProducerConfig::from_properties(properties)?.bootstrap_servers("kafka:9092").into_settings()
}

#[test]
fn java_and_librdkafka_files_read_the_same() {
    let java = "acks=all\nlinger.ms=20\ncompression.type=none\nbuffer.memory=2097152\nretries=3\n\
        max.request.size=500000\ndelivery.timeout.ms=2147483647\nmax.block.ms=9223372036854775807\n\
        key.serializer=org.apache.kafka.common.serialization.StringSerializer\ngroup.id=billing";
    let librdkafka = "request.required.acks=-1\nqueue.buffering.max.ms=20.0\ncompression.codec=NONE\n\
        queue.buffering.max.kbytes=2048\nmessage.send.max.retries=3\nmessage.max.bytes=500000\n\
        message.timeout.ms=0\nqueue.buffering.max.messages=1000\nsession.timeout.ms=6000";
    for file in [java, librdkafka] {
        let s = settle(file).unwrap();
        assert_eq!((s.acks, s.linger.0, s.retries), (Acks::All, ms(20), Some(3)));
        assert_eq!((s.buffer_memory.0, s.request_limit()), (2 * MIB, 500_000));
        assert_eq!(s.delivery_timeout.0, ms(MOST as u64));
    }
}

#[test]
fn idempotence_is_on_unless_acks_rule_it_out() {
    let on = ["", "retries=0", "max.in.flight=100", "acks=1", "acks=0"]
        .map(|file| settle(file).unwrap().enable_idempotence);
    assert_eq!(on, [true, true, true, false, false]);
}

#[test]
fn a_contradiction_or_an_unsafe_key_names_its_setting() {
    for (file, blamed) in [
        ("acks=1\nenable.idempotence=true", "enable.idempotence"),
        ("acks=1\ntransactional.id=a", "acks"),
        ("enable.idempotence=false\ntransactional.id=a", "enable.idempotence"),
        ("linger.ms=100\ndelivery.timeout.ms=100", "linger.ms"),
        ("linger.ms=NaN", "linger.ms"),
        ("buffer.memory=4096\nqueue.buffering.max.kbytes=4", "buffer.memory"),
        ("compression.type=gzip\ncompression.level=10", "compression.level"),
        ("partitioner.class=com.example.ByRegion", "partitioner.class"),
        ("partitioner.ignore.keys=true", "partitioner.ignore.keys"),
    ] {
        let error = settle(file).unwrap_err();
        assert!(matches!(&error, Error::Config { key, .. } if key == blamed), "{file}: {error}");
    }
}

#[test]
fn the_manual_lists_each_of_the_producers_own_settings() {
    let manual = include_str!("producing.md");
    let shared = ProducerConfig::from(ClientConfig::default());
    let own = Settings::TABLE.iter().filter(|setting| {
        ClientConfig::from(&shared).get(setting.key).is_none() && shared.get(setting.key).is_some()
    });
    for name in own.flat_map(|setting| setting.names()) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}
