//! What all commands share.

use ottla_testkit::protocol::messages::ListGroupsRequest;

use crate::support::*;

#[tokio::test]
async fn flags_override_the_file_which_overrides_the_environment() {
    let (cluster, folder) = (cluster(&[1]), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("file"), "client.id=file\ngroup.id=g\nacks=all").unwrap();
    let cases = [
        ("topics", "environment"),
        ("topics -c file", "file"),
        ("-X client.id=early topics -c file list -X retry.backoff.ms=1", "early"),
        ("-X client.id=early topics -X client.id=late", "late"),
    ];
    for (args, client_id) in cases {
        let mut command = command(args);
        command.env("KAFKA_BOOTSTRAP_SERVERS", cluster.bootstrap_servers());
        command.env("KAFKA_CLIENT_ID", "environment").current_dir(folder.path());
        assert_eq!(run(&mut command, b"").await.ok().stderr, "");
        assert_eq!(cluster.request_log().last().unwrap().client_id.as_deref(), Some(client_id));
    }
}

#[tokio::test]
async fn there_is_no_default_broker() {
    run(&mut command("topics"), b"").await.expect(1, &["no broker is given"]);
}

#[tokio::test]
async fn a_password_in_a_malformed_flag_is_not_repeated() {
    let exit = ottla(&cluster(&[0]), "groups -X sasl.password:hunter2").await;
    assert!(!exit.expect(1, &["KEY=VALUE"]).stderr.contains("hunter2"));
}

#[tokio::test]
async fn ctrl_c_ends_a_command_that_waits_and_is_not_success() {
    let cluster = cluster(&[0]);
    let mut list = cluster.on::<ListGroupsRequest>().hold();
    let child = on(&cluster, "groups").spawn().unwrap();
    within(list.arrived()).await;
    interrupt(&child);
    assert_eq!(exit(child).await.expect(130, &[]).stderr, "");
}

#[tokio::test]
async fn the_help_leads_to_lag_and_completions_know_the_flags() {
    let help = run(&mut command("--help"), b"").await.ok().stdout;
    assert!(help.contains("Why is a group behind?") && help.contains("ottla lag GROUP"));
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&mut command(&format!("completions {shell}")), b"").await.ok().stdout;
        assert!(script.contains("execute") && script.contains("bootstrap-server"), "{shell}");
    }
}
