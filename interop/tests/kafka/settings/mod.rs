//! Properties, as Java and librdkafka read them. No broker is involved.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use ottla_consumer::{ClientConfig, ConsumerConfig};
use ottla_interop::process::Scratch;
use ottla_interop::{Port, Version, cache};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Answer {
    /// The value of `sasl.password` in each text, or `None` if it is malformed.
    #[serde(default)]
    passwords: Vec<Option<String>>,
    accepted: Vec<bool>,
    /// Every setting that the client's consumer has.
    defaults: BTreeMap<String, String>,
}

fn ask(mut judge: Command, texts: &[String], files: &[String]) -> Result<Answer> {
    let scratch = Scratch::new()?;
    let [question, answer] = ["question", "answer"].map(|name| scratch.path().join(name));
    std::fs::write(&question, json!({ "texts": texts, "files": files }).to_string())?;
    cache::run(judge.args([&question, &answer]))?;
    Ok(serde_json::from_slice(&std::fs::read(answer)?)?)
}

/// The other client takes each of `cases` beside a working configuration. So must ottla, and also
/// each of that client's settings with its default written out.
fn reads_the_same_files(judge: Command, texts: &[String], cases: &[&str]) -> Result<Answer> {
    let port = Port::reserve()?;
    let file = |lines: &str| {
        let servers = port.address();
        format!(
            "bootstrap.servers={servers}\ngroup.id=billing\nsecurity.protocol=PLAINTEXT\n{lines}"
        )
    };
    let files: Vec<_> = cases.iter().map(|lines| file(lines)).collect();
    let answer = ask(judge, texts, &files)?;
    ensure!(answer.accepted == vec![true; cases.len()], "it accepts {:?}", answer.accepted);
    ensure!(answer.defaults.len() > 100, "{:?}", answer.defaults);

    let is_servers = |key: &str| ["bootstrap.servers", "metadata.broker.list"].contains(&key);
    let defaults = answer.defaults.iter().filter(|(key, _)| !is_servers(key));
    let defaults = defaults.map(|(key, value)| file(&format!("{key}={value}")));
    let refusals: Vec<_> = (files.into_iter().chain(defaults))
        .filter_map(|text| ConsumerConfig::from_properties(text).and_then(|it| it.validate()).err())
        .map(|error| error.to_string())
        .collect();
    ensure!(refusals.is_empty(), "{refusals:#?}");
    Ok(answer)
}

/// Lines of a password, made of all that the grammar gives a meaning to.
fn texts() -> Vec<String> {
    const PIECES: [&str; 18] = [
        "\\",
        "\\",
        "\\\n",
        "\n",
        "\r",
        "\r\n",
        " ",
        "\t",
        "=",
        ":",
        "#",
        "!",
        "\"",
        "n",
        "é",
        "\\u0041",
        "\\ud83d\\udd11",
        "\\u00",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise =
        |most| -> String { (0..rng.usize(..=most)).map(|_| PIECES[rng.usize(..18)]).collect() };
    (0..5000).map(|_| format!("{}\nsasl.password{}x{}", noise(3), noise(3), noise(8))).collect()
}

#[tokio::test]
async fn what_java_reads_ottla_reads() -> Result<()> {
    let mut judge = cache::java(Version::default()).await?;
    judge.arg(cache::source("tests/kafka/settings/Judge.java"));
    let texts = texts();
    let cases = [
        "consumer.security.protocol=SASL_SSL\nlisteners.https.ssl.keystore.location=rest.jks",
        "zookeeper.connect=127.0.0.1:2181",
        "ssl.truststore.location=trust.jks",
        "sasl.mechanism=PLAIN\nsasl.jaas.config=M required username=a password=\"key\\ud83d\\udd11\";",
        "max.pol.records=1\ngroup.instance.id=one\nssl.protocol=TLSv1",
        "metadata.max.age.ms=9223372036854775807\nconnections.max.idle.ms=9223372036854775807",
        "metadata.max.age.ms=0\nauto.commit.interval.ms=0",
        "fetch.max.bytes=0\nmax.partition.fetch.bytes=0\nrequest.timeout.ms=0",
        "retry.backoff.ms=2000\nretry.backoff.max.ms=1000",
        "reconnect.backoff.ms=2000\nreconnect.backoff.max.ms=1000",
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.StickyAssignor",
    ];
    let answer = reads_the_same_files(judge, &texts, &cases)?;

    let mut compared = 0;
    for (text, java) in texts.iter().zip(answer.passwords) {
        let ours = match ClientConfig::from_properties(text).map_err(ottla_client::Error::from) {
            Ok(config) => {
                config
                    .bootstrap_servers("kafka")
                    .set("security.protocol", "PLAINTEXT")?
                    .clone()
                    .settle()?
                    .sasl_password
            }
            Err(ottla_client::Error::ConfigFile { .. }) if java.is_none() => continue,
            // The noise has run into the key, which Java then ignores.
            Err(ottla_client::Error::Config { .. }) if java.as_deref() == Some("") => continue,
            // Java would send half of a surrogate pair as `?`, which nobody means.
            Err(_) if java.as_ref().is_some_and(|it| it.contains('\u{fffd}')) => continue,
            Err(error) => anyhow::bail!("{text:?}: {error}, and Java reads {java:?}"),
        };
        // Escaped space after the key makes it one that Java ignores, while ottla trims it.
        if java.as_deref() == Some("") && text.contains("sasl.password\\") {
            continue;
        }
        // Kafka trims each value.
        let ours = ours.as_ref().map_or("", |secret| secret.expose());
        ensure!(Some(ours) == java.as_deref().map(str::trim), "{text:?}: {ours:?}, not {java:?}");
        compared += usize::from(!ours.is_empty());
    }
    ensure!(compared > 500, "only {compared} were compared");
    Ok(())
}

#[tokio::test]
async fn what_librdkafka_reads_ottla_reads() -> Result<()> {
    let cases = [
        "ssl.ca.location=no/such.pem\nsasl.username=alice",
        "topic.metadata.refresh.interval.ms=-1",
        "metadata.max.age.ms=1000\ntopic.metadata.refresh.interval.ms=100",
        "enable.auto.offset.store=false\nenable.auto.commit=false",
        "auto.commit.enable=false\nenable.auto.commit=true",
        "enable.partition.eof=true\nauto.commit.interval.ms=0",
        "socket.timeout.ms=60000\nrequest.timeout.ms=5000",
        "group.remote.assignor=uniform",
    ];
    let judge = cache::python("../../tests/kafka/settings/judge.py").await?;
    reads_the_same_files(judge, &[], &cases).map(drop)
}

#[test]
fn a_table_in_an_applications_own_file_is_a_configuration() {
    let read = |table| serde_json::from_value::<ConsumerConfig>(table).map(|it| format!("{it:?}"));
    let table = json!({
        "bootstrap_servers": ["a:1", "b:2"],
        "group": { "id": "billing", "instance": { "id": null } },
        "max.poll.records": 7,
        "enable-auto-commit": false,
    });
    let typed = ConsumerConfig::new("a:1,b:2").group_id("billing").max_poll_records(7);
    assert_eq!(read(table).unwrap(), format!("{:?}", typed.enable_auto_commit(false)));

    for (table, problem) in [
        (json!({ "max_pol_records": 7 }), "did you mean `max.poll.records`"),
        (json!({ "sasl.password": 12345 }), "`sasl.password`: expected text"),
    ] {
        let message = read(table).unwrap_err().to_string();
        assert!(message.contains(problem) && !message.contains("12345"), "{message}");
    }
}
