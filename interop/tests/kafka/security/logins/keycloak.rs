use ottla_interop::process::Process;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// Two clients: `billing` has a secret, and `signer` the key of `certificate`.
fn realm(certificate: &str) -> serde_json::Value {
    let certificate: String = certificate.lines().filter(|line| !line.starts_with('-')).collect();
    let audience = json!([{
        "name": "kafka", "protocol": "openid-connect", "protocolMapper": "oidc-audience-mapper",
        "config": { "included.custom.audience": "kafka", "access.token.claim": "true" },
    }]);
    json!({
        "realm": "kafka", "enabled": true, "accessTokenLifespan": 6,
        "clients": [
            {
                "clientId": "billing", "secret": "billing-secret",
                "serviceAccountsEnabled": true, "protocolMappers": audience,
            },
            {
                "clientId": "signer", "clientAuthenticatorType": "client-jwt",
                "attributes": { "jwt.credential.certificate": certificate },
                "serviceAccountsEnabled": true, "protocolMappers": audience,
            },
        ],
    })
}

async fn serves_the_realm(port: &Port) -> std::io::Result<bool> {
    let (mut stream, mut answer) = (tokio::net::TcpStream::connect(port.address()).await?, [0; 12]);
    stream.write_all(b"GET /realms/kafka HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").await?;
    stream.read_exact(&mut answer).await?;
    Ok(answer.ends_with(b"200"))
}

#[tokio::test]
#[ignore = "downloads Keycloak, of 176 MB, which takes minutes to start"]
async fn keycloak_issues_tokens_for_a_secret_and_for_an_assertion() -> Result<()> {
    let (folder, port) = (Scratch::new()?, Port::reserve()?);
    let home = folder.path();
    let archive = cache::maven("keycloak").await?.join("keycloak-quarkus-dist.tar.gz");
    cache::run(
        Command::new("tar").current_dir(home).args(["--strip-components=1", "-xf"]).arg(archive),
    )?;
    let key =
        "req -x509 -nodes -newkey rsa:2048 -subj /CN=signer -keyout signer.key -out signer.crt";
    cache::run(Command::new("openssl").current_dir(home).args(key.split(' ')))?;
    std::fs::create_dir_all(home.join("data/import"))?;
    let realm = realm(&std::fs::read_to_string(home.join("signer.crt"))?);
    std::fs::write(home.join("data/import/kafka-realm.json"), realm.to_string())?;

    let mut start = Command::new(home.join("bin/kc.sh"));
    start.args(["start-dev", "--http-host=127.0.0.1", "--cache=local", "--import-realm"]);
    start.arg(format!("--http-port={}", port.address().port()));
    start.env("JAVA_OPTS_APPEND", "-XX:TieredStopAtLevel=1");
    let keycloak = Process::spawn("Keycloak", &mut start, |line| println!("{line}"))?;
    let ready = async {
        while !serves_the_realm(&port).await.unwrap_or(false) {
            keycloak.ensure_alive()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(Duration::from_secs(600), ready).await??;

    let issuer = format!("http://{}/realms/kafka", port.address());
    let keys = format!("{issuer}/protocol/openid-connect/certs");
    let kafka = oidc::listener(Kafka::builder(), &keys, &issuer).start().await?;
    let endpoint = oidc::endpoint(&format!("{issuer}/protocol/openid-connect/token"));
    let common = format!("bootstrap.servers={}\n{endpoint}", kafka.address_of("OIDC"));
    let with_secret = format!("{common}{}", oidc::LIBRDKAFKA_SECRET);
    let with_assertion = format!(
        "{common}{}\
         sasl.oauthbearer.assertion.private.key.file={}/signer.key
         sasl.oauthbearer.assertion.claim.iss=signer
         sasl.oauthbearer.assertion.claim.sub=signer
         sasl.oauthbearer.assertion.claim.aud={issuer}
         sasl.oauthbearer.assertion.claim.jti.include=true",
        oidc::java(""),
        home.display()
    );
    let readers = vec![Reader::new(&with_secret), Reader::new(&with_assertion)];
    read_together(&kafka, readers, Duration::from_secs(25)).await?;

    let wrong =
        ConsumerConfig::from_properties(with_secret.replace("=billing-secret", "=wrong-secret"))?;
    refusal(wrong.group_id("wrong"), "unread", &["401 Unauthorized"]).await.map(drop)
}
