//! MSK cannot be run here. `MskIam.java` stands in for its check of signatures, and AWS's own Java
//! library has to pass that same check.

use super::*;

pub(super) fn listener(broker: KafkaBuilder) -> KafkaBuilder {
    let oauth = format!("{} unsecuredLoginStringClaim_sub=\"broker\";", oidc::MODULE);
    brief_listener(
        broker,
        "IAM",
        &[("AWS_MSK_IAM", "MskIam$Login required;"), ("OAUTHBEARER", &oauth)],
    )
    .property("listener.name.iam.oauthbearer.sasl.server.callback.handler.class", "MskIam$Tokens")
}

/// The two files of AWS's manual, with `options` in the login line.
fn both_forms(secured: &Secured, options: &str) -> [String; 2] {
    const PACKAGE: &str = "software.amazon.msk.auth.iam";
    let iam = format!(
        "sasl.mechanism=AWS_MSK_IAM\n\
         sasl.jaas.config={PACKAGE}.IAMLoginModule required {options};\n\
         sasl.client.callback.handler.class={PACKAGE}.IAMClientCallbackHandler"
    );
    let oauth = format!(
        "sasl.mechanism=OAUTHBEARER\n\
         sasl.jaas.config={} {options};\n\
         sasl.login.callback.handler.class={PACKAGE}.IAMOAuthBearerLoginCallbackHandler\n\
         sasl.client.callback.handler.class={PACKAGE}.IAMOAuthBearerLoginCallbackHandler",
        oidc::MODULE
    );
    [iam, oauth]
        .map(|lines| secured.file("IAM", &format!("security.protocol=SASL_PLAINTEXT\n{lines}")))
}

/// Whatever the SDK asks of AWS goes to the stand-in on loopback.
fn reader(secured: &Secured, file: &str) -> Reader {
    Reader::new(file).env("AWS_ENDPOINT_URL", secured.issuers.provider.url("/sts"))
}

fn with_wrong_key(reader: Reader) -> Reader {
    reader.env("AWS_SECRET_ACCESS_KEY", "wrong-secret")
}

const ROLE: &str =
    r#"awsRoleArn="arn:aws:iam::123456789012:role/billing" awsRoleExternalId="partner""#;

#[tokio::test]
async fn both_forms_are_signed_as_awss_java_library_signs_them() -> Result<()> {
    let secured = secured().await?;
    let profiles = secured.files.path().join("aws-credentials");
    let profile = "[session]\naws_access_key_id=ASIADUMMY\naws_secret_access_key=ASIADUMMY-secret\n\
                   aws_session_token=ASIADUMMY/session+token=\n\
                   [wrong]\naws_access_key_id=AKIADUMMY\naws_secret_access_key=wrong-secret\n";
    std::fs::write(&profiles, profile)?;
    let (by_chain, by_profile) =
        (both_forms(secured, ""), both_forms(secured, "awsProfileName=\"session\""));

    let mut readers = Vec::from(by_chain.clone().map(|file| reader(secured, &file)));
    // The profile and the application's provider must each win over the environment.
    readers.extend(by_profile.iter().map(|file| {
        with_wrong_key(reader(secured, file)).env("AWS_SHARED_CREDENTIALS_FILE", &profiles)
    }));
    readers.extend(["AWS_MSK_IAM", "OAUTHBEARER"].map(|mechanism| {
        let lines = format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}");
        with_wrong_key(reader(secured, &secured.file("IAM", &lines))).env("OWN_AWS_KEY", "AKIAOWN")
    }));
    renew_in_place(&secured.kafka, readers, 5 * SESSION).await?;

    let mut class_path = cache::class_path(Version::default()).await?;
    class_path.push(":");
    class_path.push(cache::maven("msk").await?.join("*"));
    let mut java = Command::new("java");
    isolate(&mut java);
    java.env("AWS_SHARED_CREDENTIALS_FILE", &profiles).arg("-XX:TieredStopAtLevel=1");
    java.arg("-cp").arg(class_path).arg(cache::source("tests/kafka/security/Verdicts.java"));
    let mut files = connecting(&[by_chain, by_profile].concat());
    files.extend(both_forms(secured, "awsProfileName=\"wrong\"").map(|file| (file, false)));
    peers::agrees(java, &files).await
}

#[tokio::test]
async fn a_role_whose_principal_changes_gets_new_connections_and_no_rebalance() -> Result<()> {
    let secured = secured().await?;
    let readers = both_forms(secured, ROLE).map(|file| reader(secured, &file));
    let reports = read_together(&secured.kafka, readers.into(), 6 * SESSION).await?;
    ensure!(reports.iter().all(|report| report.later_connections >= 2), "{reports:?}");
    Ok(())
}

#[tokio::test]
async fn a_mistake_is_named_and_no_secret_is() -> Result<()> {
    let secured = secured().await?;
    for (file, words) in both_forms(secured, "").iter().zip(["Access denied", "invalid_token"]) {
        with_wrong_key(reader(secured, file)).must_be_refused(secured, &[words]).await?;
    }
    for (options, words) in [
        (&*ROLE.replace("billing", "other"), "not authorized to assume the role"),
        ("awsProfileName=\"absent\"", "no AWS credentials"),
    ] {
        for file in both_forms(secured, options) {
            reader(secured, &file).must_be_refused(secured, &[words]).await?;
        }
    }
    Ok(())
}
