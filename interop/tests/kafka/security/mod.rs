//! TLS, SASL and authorization, on one broker with a listener for each case.

mod certificates;
// The run with the feature `logins` does not build the `ottla` command.
#[cfg(not(feature = "logins"))]
mod doctor;
#[cfg(feature = "logins")]
mod logins;
mod peers;
mod producing;
mod sasl;
mod sessions;
mod tls;
mod unusual;

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ottla_consumer::{Consumer, ConsumerConfig, Error, OAuthToken, OffsetReset};
use ottla_interop::process::Scratch;
use ottla_interop::{Bulk, Kafka, Library, Listener, Port, Version, cache, unique, within};
use tokio::sync::OnceCell;

/// Whether TLS from settings is OpenSSL's.
const OPENSSL: bool = cfg!(feature = "logins");
const RECORDS: usize = 2000;
/// How long a login lasts on the listener `BRIEF`.
const SESSION: Duration = Duration::from_secs(2);
/// When the broker closes an unused connection.
const IDLE: Duration = Duration::from_secs(8);

struct Secured {
    kafka: Kafka,
    files: Scratch,
    /// Holds `RECORDS` records in one partition.
    topic: String,
    /// What the listener `ASTRAY` advertises.
    dead_end: Port,
    #[cfg(feature = "logins")]
    issuers: logins::Issuers,
}

async fn secured() -> Result<&'static Secured> {
    static SHARED: OnceCell<Result<Secured>> = OnceCell::const_new();
    let secured = SHARED.get_or_init(Secured::start).await;
    secured.as_ref().map_err(|error| anyhow!("cannot start a secured Kafka: {error:#}"))
}

impl Secured {
    async fn start() -> Result<Self> {
        let (files, dead_end) = (Scratch::new()?, Port::reserve()?);
        certificates::make(files.path())?;
        let mut builder = Kafka::builder()
            .listener(Listener::new("TLS", "SSL"))
            .listener(Listener::new("MUTUAL", "SSL"))
            .listener(
                Listener::new("ASTRAY", "PLAINTEXT").advertised_port(dead_end.address().port()),
            )
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", files.path().join("broker.pem").display())
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.location", files.path().join("ca.crt").display())
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .property("allow.everyone.if.no.acl.found", true)
            .property("super.users", "User:ANONYMOUS")
            .property("delegation.token.secret.key", "token-secret")
            .property("connections.max.idle.ms", IDLE.as_millis());

        for name in unusual::CERTIFICATES {
            let store = files.path().join(format!("{name}.pem"));
            builder = builder
                .listener(Listener::new(&name.to_uppercase(), "SSL").by_name())
                .property(&format!("listener.name.{name}.ssl.keystore.location"), store.display());
        }
        builder = builder
            .listener(Listener::new("NARROW", "SSL"))
            .property("listener.name.narrow.ssl.cipher.suites", unusual::NARROW_SUITES);

        let plain = ("PLAIN", "plain.PlainLoginModule required user_alice=\"alice-secret\";");
        let scram = "scram.ScramLoginModule required;";
        let oauth =
            "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";";
        let all =
            [plain, ("SCRAM-SHA-256", scram), ("SCRAM-SHA-512", scram), ("OAUTHBEARER", oauth)];
        for (name, protocol, mechanisms) in [
            ("LOGIN", "SASL_SSL", &all[..]),
            ("BRIEF", "SASL_SSL", &all),
            ("CLEAR", "SASL_PLAINTEXT", &[plain]),
        ] {
            let prefix = format!("listener.name.{}", name.to_lowercase());
            let names: Vec<_> = mechanisms.iter().map(|&(mechanism, _)| mechanism).collect();
            builder = builder
                .listener(Listener::new(name, protocol))
                .property(&format!("{prefix}.sasl.enabled.mechanisms"), names.join(","));
            for (mechanism, module) in mechanisms {
                let prefix = format!("{prefix}.{}", mechanism.to_lowercase());
                let module = format!("org.apache.kafka.common.security.{module}");
                builder = builder.property(&format!("{prefix}.sasl.jaas.config"), module);
                if name == "BRIEF" && *mechanism != "OAUTHBEARER" {
                    builder = builder.property(
                        &format!("{prefix}.connections.max.reauth.ms"),
                        SESSION.as_millis(),
                    );
                }
            }
        }
        #[cfg(feature = "logins")]
        let (builder, issuers) = logins::Issuers::start(builder, files.path()).await?;
        let kafka = builder.start().await?;

        let mut java = cache::java(Version::default()).await?;
        java.arg(cache::source("tests/kafka/security/Accounts.java"));
        cache::run(
            java.args([kafka.address(), &kafka.address_of("CLEAR")])
                .arg(files.path().join("token.jaas")),
        )?;
        // The broker learns of changes in order, so once it leads this topic it knows the accounts.
        let topic = kafka.topic("secured", 1).await?;
        let bulk = Bulk::new(RECORDS as u64).value_size(1000);
        kafka.producer(Library::Java).open().await?.send_bulk(&topic, bulk).await?;
        Ok(Self {
            kafka,
            files,
            topic,
            dead_end,
            #[cfg(feature = "logins")]
            issuers,
        })
    }

    /// A properties file, from lines in which `@` is the folder of certificates.
    fn file(&self, listener: &str, lines: &str) -> String {
        let lines = lines.replace("@/", &format!("{}/", self.files.path().display()));
        format!("bootstrap.servers={}\n{lines}", self.kafka.address_of(listener))
    }

    /// A member of a new group, from such a file.
    fn config(&self, listener: &str, lines: &str) -> Result<ConsumerConfig> {
        Ok(ConsumerConfig::from_properties(self.file(listener, lines))?
            .group_id(unique("secured"))
            // A cold JVM on a busy machine is slow to shake hands.
            .connection_setup_timeout(Duration::from_secs(90))
            .auto_offset_reset(OffsetReset::Earliest))
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.files.path().join(file))?)
    }

    /// Joins, reads the whole topic and commits, which uses every kind of connection.
    async fn consume(&self, config: ConsumerConfig) -> Result<()> {
        let (described, group) =
            (format!("{config:?}"), config.get("group.id").unwrap_or_default());
        let consume = async {
            let mut consumer = Consumer::connect(config).await?;
            consumer.subscribe([&self.topic])?;
            let mut count = 0;
            while count < RECORDS {
                count += consumer.poll().await?.len();
            }
            consumer.commit().await?;
            consumer.close().await
        };
        within("records", consume).await?.map_err(|error| anyhow!("{error}, with {described}"))?;
        let committed = self.kafka.admin().committed_offsets(&group, &self.topic).await?;
        ensure!(committed == [(0, RECORDS as i64)].into(), "{committed:?}, with {described}");
        Ok(())
    }

    /// The first error of a consumer of the topic, which must have each of `words`.
    async fn refusal(&self, config: ConsumerConfig, words: &[&str]) -> Result<Error> {
        refusal(config, &self.topic, words).await
    }
}

async fn refusal(config: ConsumerConfig, topic: &str, words: &[&str]) -> Result<Error> {
    let described = format!("{config:?}");
    let poll = async {
        let mut consumer = Consumer::connect(config).await?;
        consumer.subscribe([topic])?;
        consumer.poll().await
    };
    let Err(error) = within("a refusal", poll).await? else {
        bail!("got records with {described}")
    };
    let message = error.to_string();
    println!("{message}");
    ensure!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
    ensure!(!format!("{error:?}").contains("-secret"), "a password shows in: {error:?}");
    Ok(error)
}

/// The lines for logging in as `alice` over TLS.
fn login(mechanism: &str) -> String {
    let lines = format!(
        "security.protocol=SASL_SSL\nssl.ca.location=@/ca.crt\nsasl.mechanism={mechanism}\n"
    );
    if mechanism == "OAUTHBEARER" {
        lines
    } else {
        lines + "sasl.username=alice\nsasl.password=alice-secret\n"
    }
}

/// An unsigned JWT for `alice`, which Kafka's default validator accepts until it expires.
fn token(expiry: SystemTime) -> Result<OAuthToken> {
    let seconds = expiry.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
    let parts =
        [r#"{"alg":"none"}"#.to_owned(), format!(r#"{{"sub":"alice","exp":{seconds:.3}}}"#)];
    let [header, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let lifetime = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    Ok(OAuthToken::new(format!("{header}.{claims}.")).expires_in(lifetime))
}
