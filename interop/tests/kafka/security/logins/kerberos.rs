use std::path::PathBuf;

use ottla_interop::{eventually, process::Process};

use super::*;

/// How long alice's tickets last. Bob's last a day.
const TICKET: Duration = Duration::from_secs(8);
const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";

/// MIT's, for the realm `TEST`. Each principal has a keytab in the folder of certificates.
pub(super) struct Kdc {
    _process: Process,
    _port: Port,
    folder: PathBuf,
}

fn configuration(kdc: &Port, folder: &Path) -> String {
    let (kdc, folder) = (kdc.address(), folder.display());
    format!(
        "[libdefaults]
         default_realm = TEST
         clockskew = 5
         udp_preference_limit = 1
         dns_lookup_kdc = false
         dns_lookup_realm = false
         dns_canonicalize_hostname = false
         qualify_shortname = \"\"
         [kdcdefaults]
         kdc_listen = \"\"
         kdc_tcp_listen = {kdc}
         [realms]
         TEST = {{
             kdc = {kdc}
             database_name = {folder}/principals
             key_stash_file = {folder}/stash
         }}
         [logging]
         kdc = STDERR\n"
    )
}

fn tool(folder: &Path, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let (path, file) = (std::env::var("PATH").unwrap_or_default(), folder.join("krb5.conf"));
    command.args(words).current_dir(folder).env("PATH", path + ":/usr/sbin");
    command.env("KRB5_CONFIG", &file).env("KRB5_KDC_PROFILE", &file);
    command
}

impl Kdc {
    pub(super) async fn start(folder: &Path) -> Result<Self> {
        let port = Port::reserve()?;
        std::fs::write(folder.join("krb5.conf"), configuration(&port, folder))?;
        cache::run(&mut tool(folder, "kdb5_util create -s -P master-secret"))?;
        for query in [
            "addprinc -randkey kafka/localhost",
            &format!("addprinc -randkey +requires_preauth -maxlife {}s alice", TICKET.as_secs()),
            "addprinc -randkey +requires_preauth bob",
            "ktadd -k kafka.keytab kafka/localhost",
            "ktadd -k alice.keytab alice",
            // Writing a keytab changes the key, so the first of these is out of date.
            "ktadd -k stale.keytab bob",
            "ktadd -k bob.keytab bob",
        ] {
            cache::run(&mut tool(folder, &format!("kadmin.local {query}")))?;
        }
        let process = Process::spawn("the KDC", &mut tool(folder, "krb5kdc -n"), drop)?;
        let kinit = || async {
            process.ensure_alive()?;
            Ok(cache::run(&mut tool(folder, "kinit -k -t bob.keytab -c bob.cache bob")).is_ok())
        };
        eventually("the KDC to give a ticket", kinit).await?;
        Ok(Self { _process: process, _port: port, folder: folder.into() })
    }

    pub(super) fn listener(&self, broker: KafkaBuilder, files: &Path) -> KafkaBuilder {
        let line = format!(
            "{MODULE} useKeyTab=true storeKey=true isInitiator=false keyTab={:?} \
             principal=\"kafka/localhost@TEST\";",
            files.join("kafka.keytab")
        );
        brief_listener(broker, "KERBEROS", &[("GSSAPI", &line)])
            .jvm_option(self.java_option())
            .property("sasl.kerberos.service.name", "kafka")
    }

    fn java_option(&self) -> String {
        format!("-Djava.security.krb5.conf={}/krb5.conf", self.folder.display())
    }

    /// A reader with an empty cache of its own.
    fn reader(&self, file: &str) -> Reader {
        Reader::new(file)
            .env("KRB5_CONFIG", self.folder.join("krb5.conf"))
            .env("KRB5CCNAME", self.folder.join(unique("cache")))
    }
}

/// Both other clients default to GSSAPI, so files often do not name it.
const COMMON: &str = "security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=kafka\n";

fn with_keytab(keytab: &str, principal: &str) -> String {
    format!("{COMMON}sasl.kerberos.keytab=@/{keytab}\nsasl.kerberos.principal={principal}\n")
}

#[tokio::test]
async fn a_keytab_outlasts_its_tickets_and_a_cache_its_sessions() -> Result<()> {
    let secured = secured().await?;
    let (kdc, file) = (&secured.issuers.kdc, |lines: &str| secured.file("KERBEROS", lines));
    let java = [
        r#"useKeyTab=true storeKey=true keyTab="@/alice.keytab" principal="alice@TEST""#,
        r#"useTicketCache=true ticketCache="@/bob.cache""#,
    ]
    .map(|options| file(&format!("{COMMON}sasl.jaas.config={MODULE} {options};")));
    let bobs_cache = kdc.folder.join("bob.cache");
    let readers = vec![
        kdc.reader(&java[0]),
        kdc.reader(&java[1]).env("KRB5CCNAME", &bobs_cache),
        kdc.reader(&file(&(with_keytab("alice.keytab", "alice") + "sasl.mechanisms=GSSAPI"))),
        kdc.reader(&file(COMMON)).env("KRB5CCNAME", &bobs_cache),
        // The library fetches tickets itself, with no `kinit` to be found.
        (kdc.reader(&file(COMMON)).env("KRB5_CLIENT_KTNAME", kdc.folder.join("alice.keytab")))
            .env("KRB5CCNAME", "MEMORY:reader")
            .env("PATH", ""),
    ];
    renew_in_place(&secured.kafka, readers, 2 * TICKET + SESSION).await?;

    let mut peer = peers::java().await?;
    peer.env("JDK_JAVA_OPTIONS", kdc.java_option());
    // A cold JVM can take longer to start than alice's ticket lasts.
    peers::agrees(peer, &connecting(&java.map(|file| file.replace("alice", "bob")))).await
}

#[tokio::test]
async fn a_mistake_is_named_with_the_way_out() -> Result<()> {
    let secured = secured().await?;
    let kdc = &secured.issuers.kdc;
    let reader = |lines: &str| kdc.reader(&secured.file("KERBEROS", lines));
    let bob = with_keytab("bob.keytab", "bob");
    let other_cache = format!("{COMMON}sasl.jaas.config={MODULE} ticketCache=\"@/bob.cache\";");
    let unreachable = kdc.folder.join("unreachable.conf");
    std::fs::write(&unreachable, configuration(&secured.dead_end, &kdc.folder))?;
    for (reader, words) in [
        (reader(COMMON), &["no valid ticket", "run `kinit`"][..]),
        (
            reader(&with_keytab("stale.keytab", "bob")),
            &["no ticket for bob", "Preauthentication failed"],
        ),
        (reader(&with_keytab("bob.keytab", "alice")), &["no ticket for alice"]),
        (reader(&with_keytab("missing.keytab", "bob")), &["missing.keytab"]),
        (
            reader(&bob.replace("=kafka", "=other")),
            &["other/localhost", "`sasl.kerberos.service.name`"],
        ),
        (reader(&bob).env("PATH", ""), &["needs `kinit`", "KRB5_CLIENT_KTNAME"]),
        (reader(&other_cache), &["set `KRB5CCNAME`"]),
        // This one is retried until the deadline.
        (
            reader(&(bob.clone() + "request.timeout.ms=4000\ndefault.api.timeout.ms=9000"))
                .env("KRB5_CONFIG", &unreachable),
            &["cannot reach", "KDC"],
        ),
    ] {
        reader.must_be_refused(secured, words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cache_that_nothing_renews_is_reported_when_its_ticket_expires() -> Result<()> {
    let secured = secured().await?;
    let kdc = &secured.issuers.kdc;
    cache::run(&mut tool(&kdc.folder, "kinit -k -t alice.keytab -c expiring.cache alice"))?;
    let reader = kdc.reader(&secured.file("KERBEROS", COMMON));
    let reader = reader.env("KRB5CCNAME", kdc.folder.join("expiring.cache"));
    let outcome = reader.run(&secured.topic, 10 * TICKET).await?;
    ensure!(
        outcome.as_ref().is_err_and(|e| e.contains("expired") && e.contains("`kinit`")),
        "{outcome:?}"
    );
    Ok(())
}
