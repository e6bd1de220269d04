use super::*;

const CLEAN: &str = "bootstrap.servers=a:1,b:2\ngroup.id=café\nmax.poll.records=7\n";

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; _] = [
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', " \t\n\n  ").into(),
        CLEAN.replace('=', " = ").into(),
        CLEAN.replace('=', ": ").into(),
        CLEAN.replace('=', "\u{a0}=\u{a0}").into(),
        CLEAN.replace(',', ",\\\n    ").into(),
        CLEAN.replace(':', "\\:").replace('é', "\\u00e9").into(),
        CLEAN.replace("=7", "=\"7\" # a few").into(),
        CLEAN.trim_end().into(),
        format!("{}\\", CLEAN.trim_end()).into(),
        format!("\u{feff}{CLEAN}").into(),
        format!("# C:\\users\\me\n! note\n; group.id=old\n// ssl notes\n[consumer]\n{CLEAN}")
            .into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16,
    ];
    let expected = r#"ConsumerConfig { bootstrap.servers: "a:1,b:2", group.id: "café", max.poll.records: "7", .. }"#;
    for bytes in variants {
        let config = ConsumerConfig::from_properties(&bytes);
        assert_eq!(format!("{:?}", config.unwrap()), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn an_ambiguous_or_broken_line_is_refused_with_its_number() {
    assert_refused("\ngroup.id=\"billing\"", &["`group.id`", "quotes", "line 3"]);
    assert_refused("group.id=billing # ours", &["`group.id`", "comment", "line 2"]);
    assert_refused(r"ssl.ca.location=C:\users\ca.pem", &["line 2", "backslash"]);
    let latin1 = ConsumerConfig::from_properties(b"group.id=caf\xe9").unwrap_err();
    assert!(latin1.to_string().contains("save the file as UTF-8"));
}

#[test]
fn what_is_not_a_properties_file_is_refused() {
    assert_refused("a\0b", &["binary"]);
    assert_refused(&"#".repeat(1 << 20), &["1 MiB"]);
    assert_refused(&"acks=all\n".repeat(2000), &["2,000 keys"]);
    let missing = ConsumerConfig::from_file("no/such.properties").unwrap_err().to_string();
    assert!(missing.contains("no/such.properties") && missing.contains("cannot read"), "{missing}");
}

#[test]
fn a_file_is_laid_over_earlier_settings_whole_or_not_at_all() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut config = ConsumerConfig::new("kafka:9092").group_id("code").max_poll_records(7);
    let shown = |config: &ConsumerConfig| {
        ["group.id", "max.poll.records"].map(|key| config.get(key).unwrap())
    };

    std::fs::write(&file, "group.id=file\nmax.poll.records=many").unwrap();
    assert!(config.set_from_file(&file).unwrap_err().to_string().contains("line 2"));
    assert_eq!(shown(&config), ["code", "7"]);

    std::fs::write(&file, "group.id=file").unwrap();
    assert_eq!(shown(config.set_from_file(&file).unwrap()), ["file", "7"]);
}

fn credentials(lines: &str) -> (String, String) {
    let settings =
        settle(&format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{lines}"));
    (
        settings.sasl_username.clone().unwrap(),
        settings.sasl_password.clone().unwrap().expose().into(),
    )
}

#[test]
fn a_login_line_gives_the_user_and_the_password() {
    const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
    for (options, password) in [
        (r#"required username="alice" password="secret";"#, "secret"),
        ("required username='alice' password='se\"c=r;e #t//';", "se\"c=r;e #t//"),
        ("REQUIRED \\\n  username = alice \\\n  password = secret ;", "secret"),
        (r#"required serviceName="kafka" password=" a " /* old */ username="alice""#, " a "),
        // Once for the properties file, and once for the login line.
        (r#"required username="alice" password="a\\"b\\\\c\\101";"#, r#"a"b\cA"#),
    ] {
        let found = credentials(&format!("sasl.jaas.config={MODULE} {options}"));
        assert_eq!(found, ("alice".into(), password.into()));
    }
}

#[test]
fn a_password_is_taken_as_it_stands_and_overrides_the_login_line() {
    let lines = "sasl.password=\"a\" #b\nsasl.jaas.config=M required username=alice password=old;";
    assert_eq!(credentials(lines), ("alice".into(), "\"a\" #b".into()));
}

#[test]
fn no_error_shows_a_secret() {
    for (lines, problem) in [
        (r#"sasl.jaas.config=M required password="hunter2;"#, "a quote is not closed"),
        (r#"sasl.jaas.config=M password="hunter2";"#, "is not `required`"),
        ("sasl.jaas.config=M required password hunter2;", "an option is not"),
        ("sasl.jaas.config=M required password=“hunter2”;", "curly quotes"),
        ("sasl.jaas.config=M required; N required password=hunter2;", "after the semicolon"),
        ("sasl.jaas.config=hunter2", "does not start with a module"),
        ("sasl.pasword=hunter2", "`sasl.password`"),
        ("sasl.password.hunter2", "`sasl.password`"),
        ("sasl.password-hunter2", "`sasl.password`"),
        ("sasl.mechanism=PLAIN\\\nsasl.password=hunter2", "expected one of"),
        ("bootstrap.servers=alice:hunter2@kafka:9092", "`sasl.password`"),
    ] {
        assert!(!assert_refused(lines, &[problem]).contains("hunter2"), "{lines}");
    }
}

#[test]
fn debug_shows_no_secret() {
    let mut config = ConsumerConfig::default();
    let secret = |key: &&str| key.contains("password") || key.ends_with(".pem");
    for key in Settings::TABLE.iter().map(|setting| setting.key).filter(secret) {
        config.set(key, "hunter2").unwrap();
    }
    config.set("sasl.jaas.config", "M required password=hunter2;").unwrap();
    let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=a";
    let shown = format!("{config:?} {:?}", settle(&format!("{login}\nsasl.password=hunter2")));
    assert!(shown.contains("ssl.key.pem") && !shown.contains("hunter2"), "{shown}");
}
