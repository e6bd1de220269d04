use super::*;

fn from(prefix: &str, variables: &str) -> Result<ConsumerConfig, Error> {
    let pairs = variables.split_whitespace().map(|variable| variable.split_once('=').unwrap());
    let mut config = ConsumerConfig::default();
    config.0.set_from_variables(prefix, pairs.map(|(name, value)| (name.into(), value.into())))?;
    Ok(config)
}

#[test]
fn a_pods_variables_give_just_the_settings_among_them() {
    let pod = "PATH=/bin KAFKAESQUE=1 GROUP_ID=other KAFKA_HEAP_OPTS=-Xmx1g
        KAFKA_BOOTSTRAP_SERVERS=kafka:9092 KAFKA_GROUP_ID=billing
        KAFKA_SERVICE_HOST=10.0.0.1 KAFKA_SERVICE_PORT=9092 KAFKA_SERVICE_PORT_TCP_SSL=9093
        KAFKA_PORT=tcp://10.0.0.1:9092 KAFKA_PORT_9092_TCP_ADDR=10.0.0.1
        KAFKA_BOOTSTRAP_SERVICE_HOST=10.0.0.2 KAFKA_BOOTSTRAP_PORT=tcp://10.0.0.2:9092
        KAFKA_TLS_SERVICE_HOST=10.0.0.3 KAFKA_TLS_PORT_9093_TCP_PROTO=tcp";
    for prefix in ["KAFKA", "KAFKA_"] {
        assert_eq!(
            format!("{:?}", from(prefix, pod).unwrap()),
            r#"ConsumerConfig { bootstrap.servers: "kafka:9092", group.id: "billing", .. }"#
        );
    }
}

#[test]
fn an_error_names_the_variable() {
    for variable in ["KAFKA_MAX_POLL_RECORDS", "KAFKA_SECURITY_PROTOCL", "KAFKA_SASL_PASSWORD_FILE"]
    {
        let message = from("KAFKA", &format!("{variable}=x")).unwrap_err().to_string();
        assert!(message.contains(variable), "{message}");
    }
    assert!(ConsumerConfig::from_env("").unwrap_err().to_string().contains("prefix is empty"));
}
