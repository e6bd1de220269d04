//! Certificates, keys and stores, made for each run by the tools that people make them with.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ottla_interop::cache::run;

const EC: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";

/// `ca` signs the broker, and through `intermediate` the client. `stranger` signs only itself.
pub(super) fn make(folder: &Path) -> Result<()> {
    let tool = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        run(command.current_dir(folder).env("LC_ALL", "C.UTF-8").args(arguments.split_whitespace()))
    };
    let openssl = |arguments: &str| tool("openssl", arguments);
    let keytool = |arguments: &str| {
        tool("keytool", &format!("-J-XX:TieredStopAtLevel=1 -noprompt {arguments}"))
    };
    let certificate = |name: &str, options: &str| {
        openssl(&format!(
            "req -x509 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        ))
    };
    let join = |name: &str, parts: &[&str]| -> Result<()> {
        let parts = parts.iter().map(|part| std::fs::read_to_string(folder.join(part)));
        Ok(std::fs::write(folder.join(name), parts.collect::<Result<String, _>>()?)?)
    };

    certificate("ca", EC)?;
    certificate("stranger", EC)?;
    let by_ca = "-CA ca.crt -CAkey ca.key";
    certificate("intermediate", &format!("{EC} {by_ca}"))?;
    certificate("broker", &format!("{EC} {by_ca} {LEAF} -addext subjectAltName=IP:127.0.0.1"))?;
    certificate(
        "client",
        &format!("-newkey rsa:2048 -CA intermediate.crt -CAkey intermediate.key {LEAF}"),
    )?;
    certificate("ed25519", &format!("-newkey ed25519 {by_ca} {LEAF}"))?;
    // Without extensions, OpenSSL before 3.2 writes X.509 version 1.
    openssl(&format!("req -nodes -subj /CN=plain -keyout plain.pkcs8 -out plain.csr {EC}"))?;
    openssl(&format!("x509 -req -days 2 -in plain.csr -out plain.crt {by_ca}"))?;
    openssl("ec -in plain.pkcs8 -out plain.key")?;

    // Brokers' certificates that Java and librdkafka take, and rustls does not.
    let localhost = "-addext subjectAltName=DNS:localhost";
    certificate("p521", &format!("{} {by_ca} {LEAF} {localhost}", EC.replace("256", "521")))?;
    certificate("marked", &format!("{EC} {by_ca} {localhost}"))?;
    openssl(&format!(
        "req -nodes -subj /CN=localhost -keyout version1.key -out version1.csr {EC}"
    ))?;
    // From OpenSSL 3.2 on, version 1 has to be asked for, with an option that earlier ones lack.
    let version1 = format!("-days 2 -in version1.csr -out version1.crt {by_ca}");
    openssl(&format!("req -x509v1 {version1}"))
        .or_else(|_| openssl(&format!("x509 -req {version1}")))?;
    let unnamed = "-keystore unnamed.p12 -storepass store-secret -alias broker";
    keytool(&format!("-genkeypair -keyalg EC -dname CN=localhost {unnamed}"))?;
    openssl("pkcs12 -in unnamed.p12 -passin pass:store-secret -nodes -out unnamed.pem")?;
    openssl("x509 -in unnamed.pem -out unnamed.crt")?;
    for name in ["p521", "marked", "version1"] {
        join(&format!("{name}.pem"), &[&format!("{name}.key"), &format!("{name}.crt")])?;
    }

    std::fs::write(folder.join("ca.cnf"), "[ca]\ndefault_ca=it\n[it]\ndatabase=issued\n")?;
    std::fs::write(folder.join("issued"), "")?;
    let authority = "ca -config ca.cnf -cert ca.crt -keyfile ca.key -md sha256 -crldays 2";
    openssl(&format!("{authority} -gencrl -out empty.crl"))?;
    openssl(&format!("{authority} -revoke broker.crt"))?;
    openssl(&format!("{authority} -gencrl -out revoked.crl"))?;

    join("broker.pem", &["broker.key", "broker.crt"])?;
    join("bundle.crt", &["stranger.crt", "ca.crt"])?;
    join("chain.crt", &["client.crt", "intermediate.crt"])?;
    std::fs::create_dir(folder.join("authorities"))?;
    join("authorities/ca.pem", &["ca.crt"])?;

    openssl("rsa -in client.key -traditional -out pkcs1.key")?;
    let encrypt = "-in client.key -passout pass:key-secret";
    openssl(&format!("pkcs8 -topk8 {encrypt} -out pbes2.key"))?;
    openssl(&format!("pkcs8 -topk8 {encrypt} -v2 des3 -v2prf hmacWithSHA1 -out pbes2-des.key"))?;
    openssl(&format!("pkcs8 -topk8 {encrypt} -v1 PBE-SHA1-3DES -out pbes1.key"))?;
    for cipher in ["des3", "aes128", "aes192", "aes256"] {
        openssl(&format!("rsa -traditional {encrypt} -{cipher} -out {cipher}.key"))?;
    }
    join("keystore.pem", &["pbes2.key", "chain.crt"])?;

    let export = "pkcs12 -export -name client -passout pass:store-secret";
    let client = "-inkey client.key -in chain.crt";
    openssl(&format!("{export} {client} -out openssl.p12"))?;
    openssl(&format!(
        "{export} {client} -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1 -out old.p12"
    ))?;
    openssl(&format!("{export} -nokeys -in bundle.crt -out openssl-trust.p12"))?;
    // A key's entry whose chain ends in the broker's authority.
    openssl(&format!(
        "{export} -inkey ed25519.key -in ed25519.crt -certfile ca.crt -out entry.p12"
    ))?;

    // NSS writes BER, in every layer of a store.
    std::fs::create_dir(folder.join("nss"))?;
    tool("certutil", "-N -d nss --empty-password")?;
    tool("pk12util", "-d nss -W store-secret -i openssl.p12")?;
    tool("pk12util", "-d nss -W store-secret -n client -o nss.p12")?;

    // The key that the broker does not trust comes first.
    let stranger =
        "-inkey stranger.key -in stranger.crt -name a-stranger -passout pass:store-secret";
    openssl(&format!("pkcs12 -export {stranger} -out two.p12"))?;

    let convert =
        "-importkeystore -srckeystore openssl.p12 -srcstorepass store-secret -srcalias client";
    keytool(&format!("{convert} -destkeystore keytool.p12 -deststorepass store-secret"))?;
    keytool(&format!(
        "{convert} -destkeystore keystore.jks -deststoretype JKS -deststorepass stör€-secret -destkeypass key-secret"
    ))?;
    keytool(&format!("{convert} -destkeystore two.p12 -deststorepass store-secret"))?;
    keytool(
        "-importkeystore -srckeystore two.p12 -srcstorepass store-secret -destkeystore two.jks \
         -deststoretype JKS -deststorepass store-secret",
    )?;
    let trust = "-importcert -file ca.crt -storepass store-secret";
    keytool(&format!("{trust} -keystore trust.jks -storetype JKS"))?;
    // The default of Java 8, which encrypts certificates with RC2.
    keytool(&format!("-J-Dkeystore.pkcs12.legacy {trust} -keystore trust.p12 -storetype PKCS12"))
}
