use ottla_testkit::protocol::messages::MetadataRequest;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::support::*;

/// The steps that have failed. It checks that each says what to change.
fn failed(exit: Exit) -> Vec<String> {
    let steps = exit.expect(1, &[]).fields(&["step", "ok", "advice"]);
    let failed = steps.as_array().unwrap().iter().filter(|step| step[1] == false);
    let name = |step: &Value| step[2].as_str().and(step[0].as_str()).unwrap().to_owned();
    let mut names = Vec::from_iter(failed.map(name));
    names.dedup();
    names
}

/// Bound, so that nothing else can listen there.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[tokio::test]
async fn a_working_configuration_passes_every_step() {
    let cluster = cluster(&[1]);
    let servers = cluster.bootstrap_servers();
    let args = format!("doctor -t orders -g g -f json -b {}", servers.split(',').next().unwrap());
    let steps = run(&mut command(&args), b"").await.ok().fields(&["step", "ok"]);
    let names = [
        "settings",
        "name",
        "connection",
        "protocol",
        "login",
        "broker",
        "broker",
        "topic",
        "group",
    ];
    assert_eq!(steps, Value::from_iter(names.map(|name| json!([name, true]))));
}

#[tokio::test]
async fn the_step_that_fails_is_named() {
    let cluster = cluster(&[1]);
    cluster.deny_topic("orders");
    cluster.group("g").deny();
    let login = "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username=u";
    let cases = [
        ("-c missing.properties", "settings"),
        ("-X security.protocol=SSL -X enable.ssl.certificate.verification=false", "tls"),
        (&format!("{login} -X sasl.password=hunter2"), "login"),
        ("-t typo", "topic"),
        ("-t orders", "topic"),
        ("-g g", "group"),
    ];
    for (flags, step) in cases {
        let exit = ottla(&cluster, &format!("doctor -f json {flags}")).await;
        assert!(!format!("{exit:?}").contains("hunter2"));
        assert_eq!(failed(exit), [step], "{flags}");
    }
    let (_socket, port) = closed_port();
    let exit = run(&mut command(&format!("doctor -f json -b 127.0.0.1:{port}")), b"").await;
    assert_eq!(failed(exit), ["connection"]);
}

#[tokio::test]
async fn a_wrong_advertised_address_is_blamed_on_the_broker() {
    let (cluster, (_socket, port)) = (cluster(&[1]), closed_port());
    cluster
        .on::<MetadataRequest>()
        .always()
        .rewrite(move |_, reply| reply.brokers[1].port = port.into());
    let lines = ottla(&cluster, "doctor").await.expect(1, &[]).lines();
    let [.., failure, advice] = &lines[..] else { panic!("{lines:?}") };
    assert!(failure.starts_with(&format!("FAILED broker 1 at 127.0.0.1:{port}: connection")));
    assert!(advice.contains("advertised.listeners"), "{lines:?}");
}
