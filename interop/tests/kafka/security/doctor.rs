use serde_json::Value;

use super::*;
use crate::cli::{command, output};

#[tokio::test]
async fn the_doctor_names_the_step_that_fails() -> Result<()> {
    let secured = secured().await?;
    let (good, tls) = (login("SCRAM-SHA-512"), "security.protocol=SSL\nssl.ca.location=@/ca.crt");
    let allowed = format!("-t {} -g {}", secured.topic, unique("doctor"));
    let cases = [
        ("LOGIN", &good[..], &allowed[..], None),
        ("LOGIN", &good, "-X sasl.password=wrong-secret", Some("login")),
        ("LOGIN", tls, "", Some("login")),
        ("LOGIN", &good, "-t forbidden", Some("topic")),
        ("LOGIN", &good, "-g forbidden", Some("group")),
        ("TLS", "", "", Some("protocol")),
        ("TLS", "security.protocol=SSL", "", Some("tls")),
        ("MUTUAL", tls, "", Some("tls")),
        ("CLEAR", tls, "", Some("tls")),
        ("ASTRAY", "", "", Some("broker")),
    ];
    let folder = Scratch::new()?;
    let file = folder.path().join("client.properties");
    for (listener, lines, flags, expected) in cases {
        std::fs::write(&file, secured.file(listener, lines))?;
        let args = format!("doctor -f json --timeout 90s -c {} {flags}", file.display());
        let output = output(command(&args)?).await?;
        let steps = String::from_utf8(output.stdout)?;
        let last: Value = serde_json::from_str(steps.lines().last().unwrap_or_default())?;
        let failed = last["step"].as_str().filter(|_| last["ok"] == false);
        assert_eq!((failed, output.status.success()), (expected, expected.is_none()), "{steps}");
        assert!(!steps.contains("-secret"));
    }
    Ok(())
}
