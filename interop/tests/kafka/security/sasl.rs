use super::*;

const CLEAR: &str =
    "security.protocol=SASL_PLAINTEXT\nsasl.username=alice\nsasl.password=alice-secret\n";

#[tokio::test]
async fn each_mechanism_logs_in() -> Result<()> {
    let secured = secured().await?;
    secured.consume(secured.config("CLEAR", &format!("{CLEAR}sasl.mechanism=PLAIN"))?).await?;
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        secured.consume(secured.config("LOGIN", &login(mechanism))?).await?;
    }
    let provider = || async {
        Ok(token(SystemTime::now() + Duration::from_secs(600))?.extension("pool", "a b"))
    };
    secured.consume(secured.config("LOGIN", &login("OAUTHBEARER"))?.token_provider(provider)).await
}

#[tokio::test]
async fn a_java_file_works_as_it_is() -> Result<()> {
    let secured = secured().await?;
    let file = r#"
key.deserializer=org.apache.kafka.common.serialization.StringDeserializer
partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor
security.protocol=SASL_SSL
ssl.truststore.location=@/trust.jks
ssl.truststore.password=store-secret
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username="a=b,c" \
    password="p\u00e4ss, w=\u2168";
"#;
    secured.consume(secured.config("LOGIN", file)?).await
}

#[tokio::test]
async fn a_delegation_token_logs_in() -> Result<()> {
    let secured = secured().await?;
    let config =
        secured.config("LOGIN", &login("SCRAM-SHA-256"))?.sasl_username("").sasl_password("");
    secured.consume(config.sasl_jaas_config(secured.read("token.jaas")?)).await
}

#[tokio::test]
async fn wrong_credentials_come_with_the_brokers_reason() -> Result<()> {
    let secured = secured().await?;
    for (mechanism, reason) in [
        ("PLAIN", "Invalid username or password"),
        ("SCRAM-SHA-256", "invalid credentials"),
        ("SCRAM-SHA-512", "invalid credentials"),
    ] {
        let config = secured.config("LOGIN", &login(mechanism))?;
        for wrong in [config.clone().sasl_password("wrong-secret"), config.sasl_username("nobody")]
        {
            let error = secured.refusal(wrong, &[mechanism, reason]).await?;
            assert!(matches!(error, Error::Authentication { .. }));
        }
    }
    let expired = || async { Ok(token(SystemTime::now() - Duration::from_secs(600))?) };
    let config = secured.config("LOGIN", &login("OAUTHBEARER"))?.token_provider(expired);
    secured.refusal(config, &["OAUTHBEARER", "invalid_token"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_login_that_does_not_fit_the_port_says_what_to_change() -> Result<()> {
    let secured = secured().await?;
    for (listener, lines, words) in [
        (
            "CLEAR",
            "",
            "requires SASL, but `security.protocol` is PLAINTEXT; set it to SASL_PLAINTEXT",
        ),
        (
            "LOGIN",
            "security.protocol=SSL\nssl.ca.location=@/ca.crt",
            "OAUTHBEARER or PLAIN or SCRAM-SHA-256",
        ),
        ("CLEAR", &format!("{CLEAR}sasl.mechanism=SCRAM-SHA-256"), "set `sasl.mechanism` to PLAIN"),
        ("PLAINTEXT", &format!("{CLEAR}sasl.mechanism=PLAIN"), "the port does not use SASL"),
    ] {
        let error = secured.refusal(secured.config(listener, lines)?, &[words]).await?;
        assert!(matches!(error, Error::Authentication { .. }));
    }
    Ok(())
}

#[tokio::test]
async fn a_denial_names_the_topic_or_the_group() -> Result<()> {
    let secured = secured().await?;
    let (topic, group) = (secured.kafka.topic("forbidden", 1).await?, unique("forbidden"));
    for protocol in ["classic", "consumer"] {
        let config =
            secured.config("LOGIN", &format!("{}group.protocol={protocol}", login("PLAIN")))?;
        refusal(config.clone(), &topic, &[&topic, "TOPIC_AUTHORIZATION_FAILED"]).await?;
        secured.refusal(config.group_id(&group), &[&group, "GROUP_AUTHORIZATION_FAILED"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_with_a_pattern_names_a_followers_topic_that_it_is_denied() -> Result<()> {
    let secured = secured().await?;
    let (topic, group) = (secured.kafka.topic("forbidden", 1).await?, unique("denied"));
    let config = secured.config("LOGIN", &login("PLAIN"))?.group_id(&group);
    let mut leader = Consumer::connect(config).await?;
    leader.subscribe_pattern(&secured.topic)?;
    drop(within("the first records", leader.poll()).await??);

    let config = ConsumerConfig::new(secured.kafka.address()).group_id(&group);
    let mut follower = Consumer::connect(config).await?;
    follower.subscribe([&topic])?;
    let first_error = async {
        loop {
            tokio::select! {
                polled = leader.poll() => if let Err(error) = polled { return Ok(error) },
                polled = follower.poll() => bail!("the follower got {polled:?}"),
            }
        }
    };
    let error = within("the leader's error", first_error).await??.to_string();
    ensure!(error.contains(&topic) && error.contains("TOPIC_AUTHORIZATION_FAILED"), "{error}");
    Ok(())
}
