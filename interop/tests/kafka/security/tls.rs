use ottla_consumer::TlsVersion;
use tokio::net::TcpStream;

use super::*;

const TLS: &str = "security.protocol=SSL\nssl.ca.location=@/ca.crt\n";

#[tokio::test]
async fn an_authority_is_trusted_from_each_kind_of_store() -> Result<()> {
    let secured = secured().await?;
    // As a Java file has it: each line ends in a backslash, so the line breaks are lost.
    let inline = secured.read("bundle.crt")?.replace('\n', " \\\n");
    for trust in [
        "ssl.ca.location=@/bundle.crt",
        "ssl.ca.location=@/authorities",
        "ssl.ca.location=@/broker.crt",
        "ssl.truststore.location=@/trust.jks",
        "ssl.truststore.location=@/trust.jks\nssl.truststore.password=store-secret",
        "ssl.truststore.location=@/trust.p12\nssl.truststore.password=store-secret",
        "ssl.truststore.location=@/openssl-trust.p12\nssl.truststore.password=store-secret",
        "ssl.truststore.type=PEM\nssl.truststore.location=@/ca.crt\nssl.enabled.protocols=TLSv1.2",
        &format!("ssl.truststore.type=PEM\nssl.truststore.certificates={inline}"),
    ] {
        secured.consume(secured.config("TLS", &format!("security.protocol=SSL\n{trust}"))?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_client_proves_itself_with_each_kind_of_key_and_store() -> Result<()> {
    let secured = secured().await?;
    let inline = |file| anyhow::Ok(secured.read(file)?.replace('\n', " \\\n"));
    let keys = ["client", "pkcs1", "pbes2", "pbes2-des", "pbes1", "des3", "aes128", "aes192", "aes256"].map(|key| {
        format!("ssl.certificate.location=@/chain.crt\nssl.key.location=@/{key}.key\nssl.key.password=key-secret")
    });
    let stores = ["openssl", "old", "keytool", "nss"].map(|store| {
        format!("ssl.keystore.location=@/{store}.p12\nssl.keystore.password=store-secret")
    });
    let others = [
        "ssl.keystore.location=@/keystore.jks\nssl.keystore.password=stör€-secret\nssl.key.password=key-secret".into(),
        "ssl.keystore.location=@/keystore.pem\nssl.key.password=key-secret\nssl.enabled.protocols=TLSv1.2".into(),
        "ssl.certificate.location=@/plain.crt\nssl.key.location=@/plain.key".into(),
        "ssl.certificate.location=@/ed25519.crt\nssl.key.location=@/ed25519.key".into(),
        format!(
            "ssl.keystore.certificate.chain={}\nssl.keystore.key={}\nssl.key.password=key-secret",
            inline("chain.crt")?,
            inline("pbes1.key")?
        ),
    ];
    for identity in keys.iter().chain(&stores).chain(&others) {
        secured.consume(secured.config("MUTUAL", &format!("{TLS}{identity}"))?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_or_missing_password_names_its_setting() -> Result<()> {
    let secured = secured().await?;
    let key = |name| format!("ssl.certificate.location=@/chain.crt\nssl.key.location=@/{name}.key");
    for (lines, password) in [
        ("ssl.truststore.location=@/trust.p12", "ssl.truststore.password"),
        ("ssl.keystore.location=@/keytool.p12", "ssl.keystore.password"),
        ("ssl.keystore.location=@/nss.p12", "ssl.keystore.password"),
        ("ssl.keystore.location=@/keystore.jks", "ssl.keystore.password"),
        (
            "ssl.keystore.location=@/keystore.jks\nssl.keystore.password=stör€-secret",
            "ssl.key.password",
        ),
        (&key("pbes2"), "ssl.key.password"),
        (&key("pbes1"), "ssl.key.password"),
        (&key("aes256"), "ssl.key.password"),
    ] {
        for value in ["", "wrong-secret"] {
            let config = secured.config("MUTUAL", &format!("{TLS}{lines}\n{password}={value}"))?;
            assert!(matches!(secured.refusal(config, &[password]).await?, Error::Config { .. }));
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_broker_from_another_authority_is_refused() -> Result<()> {
    let secured = secured().await?;
    // The system's authorities, and then a private one.
    for trust in ["", "ssl.ca.location=@/stranger.crt"] {
        let config = secured.config("TLS", &format!("security.protocol=SSL\n{trust}"))?;
        let error = secured.refusal(config, &["not from a trusted authority"]).await?;
        assert!(matches!(error, Error::Tls { .. }));
    }
    Ok(())
}

#[tokio::test]
async fn a_name_that_the_certificate_lacks_is_refused_unless_the_check_is_off() -> Result<()> {
    let secured = secured().await?;
    let misnamed = secured
        .config("TLS", TLS)?
        .bootstrap_servers(secured.kafka.address_of("TLS").replace("127.0.0.1", "kafka.invalid"))
        .connector(|_, port| TcpStream::connect(("127.0.0.1", port)));
    secured
        .refusal(misnamed.clone(), &["not valid for name \"kafka.invalid\"", "127.0.0.1"])
        .await?;
    secured.consume(misnamed.ssl_verify_hostname(false)).await
}

#[tokio::test]
async fn a_missing_or_foreign_client_certificate_is_refused() -> Result<()> {
    let secured = secured().await?;
    for version in [TlsVersion::Tls12, TlsVersion::Tls13] {
        for identity in
            ["", "ssl.certificate.location=@/stranger.crt\nssl.key.location=@/stranger.key"]
        {
            let config = secured
                .config("MUTUAL", &format!("{TLS}{identity}"))?
                .ssl_enabled_protocols([version]);
            let error = secured.refusal(config, &["client certificate"]).await?;
            assert!(matches!(error, Error::Tls { .. }), "{error}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn tls_and_plaintext_on_each_others_ports_are_told_apart() -> Result<()> {
    let secured = secured().await?;
    for (listener, lines, words) in [
        ("TLS", "", "the port expects TLS"),
        ("LOGIN", "", "the port expects TLS"),
        ("PLAINTEXT", TLS, "the port does not use TLS"),
        ("CLEAR", &login("PLAIN"), "or set it to SASL_PLAINTEXT"),
    ] {
        let error = secured.refusal(secured.config(listener, lines)?, &[words]).await?;
        assert!(matches!(error, Error::Tls { .. }));
    }
    Ok(())
}

#[tokio::test]
async fn an_advertised_address_that_cannot_be_reached_is_named() -> Result<()> {
    let secured = secured().await?;
    let config = secured.config("ASTRAY", "fault.report.interval.ms=3000")?;
    secured
        .refusal(config, &[&secured.dead_end.address().to_string(), "advertised.listeners"])
        .await?;
    Ok(())
}
