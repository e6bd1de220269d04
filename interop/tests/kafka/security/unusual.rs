//! Certificates, stores and suites that are less than tidy, beside what other clients make of them.

use super::*;

/// Each is the certificate of the listener of that name.
pub(super) const CERTIFICATES: [&str; 4] = ["version1", "unnamed", "p521", "marked"];
/// All that the listener `NARROW` takes.
pub(super) const NARROW_SUITES: &str =
    "TLS_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";

const JAVA: &str = "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=";
const LIBRDKAFKA: &str = "security.protocol=SSL\nssl.ca.location=";

#[tokio::test]
async fn a_certificate_that_other_clients_take_works_with_openssl_and_rustls_says_so() -> Result<()>
{
    let secured = secured().await?;
    let causes = ["version 1", "no subject alternative name", "P-521", "marked as an authority"];
    let (mut java, mut librdkafka) = (Vec::new(), Vec::new());
    for (name, cause) in CERTIFICATES.into_iter().zip(causes) {
        let listener = name.to_uppercase();
        let authority = if name == "unnamed" { "@/unnamed.crt" } else { "@/ca.crt" };
        java.push((secured.file(&listener, &format!("{JAVA}{authority}")), true));
        librdkafka.push((secured.file(&listener, &format!("{LIBRDKAFKA}{authority}")), true));

        let config = secured.config(&listener, &format!("{LIBRDKAFKA}{authority}"))?;
        if OPENSSL {
            secured.consume(config.clone()).await?;
        } else {
            let error = secured.refusal(config.clone(), &[cause, "`openssl` feature"]).await?;
            assert!(matches!(error, Error::Tls { .. }));
        }
        secured.consume(config.group_id(unique("unchecked")).ssl_verify_certificate(false)).await?;
        let stranger = secured.config(&listener, &format!("{LIBRDKAFKA}@/stranger.crt"))?;
        assert!(matches!(secured.refusal(stranger, &["certificate"]).await?, Error::Tls { .. }));
    }
    peers::agrees(peers::java().await?, &java).await?;
    peers::agrees(peers::librdkafka().await?, &librdkafka).await
}

#[tokio::test]
async fn stores_and_suites_are_read_as_java_reads_them() -> Result<()> {
    let secured = secured().await?;
    let keys = |store| {
        format!(
            "{JAVA}@/ca.crt\nssl.keystore.location=@/{store}\nssl.keystore.password=store-secret"
        )
    };
    let suites = |names| format!("{JAVA}@/ca.crt\nssl.cipher.suites={names}");
    let entry = "security.protocol=SSL\nssl.truststore.location=@/entry.p12\n\
                 ssl.truststore.password=store-secret";
    let cases = [
        ("MUTUAL", keys("two.p12"), None),
        ("MUTUAL", keys("two.jks"), None),
        ("MUTUAL", keys("two.p12") + "\nssl.enabled.protocols=TLSv1.2", None),
        ("TLS", keys("two.p12"), None),
        ("MUTUAL", keys("nss.p12"), None),
        ("TLS", entry.into(), Some("not from a trusted authority")),
        ("NARROW", suites("TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384"), None),
        ("NARROW", suites("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"), None),
        ("NARROW", suites("TLS_AES_128_GCM_SHA256"), Some("cipher suite")),
    ];
    agree(secured, peers::java().await?, &cases).await
}

#[tokio::test]
async fn lists_of_suites_and_revocations_are_read_as_librdkafka_reads_them() -> Result<()> {
    let secured = secured().await?;
    let with = |line| format!("{LIBRDKAFKA}@/ca.crt\n{line}");
    // The list does not reach TLS 1.3, so the broker's suite of that version is still offered.
    let mut cases = vec![("NARROW", with("ssl.cipher.suites=ECDHE-ECDSA-AES128-GCM-SHA256"), None)];
    let only_openssl = [
        ("NARROW", with("ssl.cipher.suites=HIGH:!aNULL"), None),
        ("TLS", with("ssl.curves.list=P-384:P-256"), None),
        ("TLS", with("ssl.sigalgs.list=ECDSA+SHA256"), None),
        ("TLS", with("ssl.crl.location=@/empty.crl"), None),
        ("TLS", with("ssl.crl.location=@/revoked.crl"), Some("revoked")),
    ];
    if OPENSSL {
        cases.extend(only_openssl);
    } else {
        for (listener, lines, _) in only_openssl {
            secured.refusal(secured.config(listener, &lines)?, &["`openssl` feature"]).await?;
        }
    }
    agree(secured, peers::librdkafka().await?, &cases).await
}

/// A case is a listener, a file's lines, and the words of the refusal if there is one.
async fn agree(
    secured: &Secured,
    peer: std::process::Command,
    cases: &[(&str, String, Option<&str>)],
) -> Result<()> {
    let mut files = Vec::new();
    for (listener, lines, refusal) in cases {
        let config = secured.config(listener, lines)?;
        match refusal {
            None => secured.consume(config).await?,
            Some(words) => drop(secured.refusal(config, &[words]).await?),
        }
        files.push((secured.file(listener, lines), refusal.is_none()));
    }
    peers::agrees(peer, &files).await
}

#[tokio::test]
async fn a_rotated_certificate_is_presented_on_new_connections() -> Result<()> {
    let (secured, folder) = (secured().await?, Scratch::new()?);
    let store = folder.path().join("client.pem");
    let rotate = |name: &str| {
        let pem = secured.read(&format!("{name}.key"))? + &secured.read(&format!("{name}.crt"))?;
        anyhow::Ok(std::fs::write(&store, pem)?)
    };
    rotate("ed25519")?;
    let config = secured.config("MUTUAL", &format!("{LIBRDKAFKA}@/ca.crt"))?;
    let mut consumer = Consumer::connect(config.ssl_keystore_location(&store)).await?;

    // The group's connections are not open yet.
    rotate("stranger")?;
    consumer.subscribe([&secured.topic])?;
    let refusal = within("a refusal", consumer.poll()).await?.map(drop).unwrap_err();
    ensure!(refusal.to_string().contains("client certificate"), "{refusal}");

    rotate("version1")?;
    within("records", async { while consumer.poll().await.is_err() {} }).await?;
    Ok(consumer.close().await?)
}
