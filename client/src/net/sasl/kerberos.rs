//! GSSAPI (RFC 4752), by the system's Kerberos library.
//!
//! Safe Rust can point that library at a keytab or a cache only through the environment. So a
//! keytab in the settings is given to `kinit`, as librdkafka does, which fills the default cache.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use futures_core::future::BoxFuture;
use libgssapi::{
    context::{ClientCtx, CtxFlags, SecurityContext},
    credential::{Cred, CredUsage},
    error::{Error as GssError, MajorFlags},
    name::Name,
    oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL},
};
use tokio::sync::Mutex;

use super::{
    Exchange, Mechanism,
    credential::{NoCredential, in_time},
};
use crate::{Error, config::Settings};

/// A ticket with less left than this is replaced from the keytab.
const MARGIN: Duration = Duration::from_secs(60);
/// The first byte of the last two messages is a set of security layers. Kafka uses this one.
const NO_SECURITY_LAYER: u8 = 1;
/// `KRB5_KDC_UNREACH`.
const KDC_UNREACHABLE: u32 = -1_765_328_228_i32 as u32;

/// All of a process's clients share the cache, and `kinit` replaces what is in it.
static CACHE: Mutex<()> = Mutex::const_new(());

pub(super) struct Kerberos(Arc<Account>);

struct Account {
    service: String,
    /// `None` is whoever the cache holds.
    principal: Option<String>,
    keytab: Option<Keytab>,
}

enum Keytab {
    Default,
    At(PathBuf),
}

impl Mechanism for Kerberos {
    fn authenticate<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.log_in(exchange))
    }
}

impl Kerberos {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let jaas = |name| settings.sasl_jaas_config.as_ref()?.option(name);
        let is_on = |name| jaas(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let keytab = match (&settings.sasl_kerberos_keytab, jaas("keyTab")) {
            (Some(path), _) => Some(Keytab::At(path.clone())),
            _ if !is_on("useKeyTab") => None,
            (None, Some(path)) => Some(Keytab::At(without_scheme(path).into())),
            (None, None) => Some(Keytab::Default),
        };
        if let Some(cache) = jaas("ticketCache").filter(|_| keytab.is_none())
            && without_scheme(&env::var("KRB5CCNAME").unwrap_or_default()) != without_scheme(cache)
        {
            let problem = "names a `ticketCache`, which the Kerberos library takes only from the \
                           environment; set `KRB5CCNAME` to the same";
            return Err(Error::config("sasl.jaas.config", problem));
        }
        let principal = settings.sasl_kerberos_principal.as_deref().or(jaas("principal"));
        // librdkafka's default.
        let principal = principal.or(keytab.as_ref().map(|_| "kafkaclient")).map(str::to_owned);
        let service =
            jaas("serviceName").unwrap_or(&settings.sasl_kerberos_service_name).to_owned();
        Ok(Self(Arc::new(Account { service, principal, keytab })))
    }

    async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let (account, host) = (Arc::clone(&self.0), exchange.channel.broker.host.clone());
        let start = async {
            // The turn goes with the blocking call, which outlives a login that is given up.
            let turn = CACHE.lock().await;
            let start = tokio::task::spawn_blocking(move || (account.start(&host), turn).0);
            start.await.map_err(|error| NoCredential::Refused(error.to_string()))?
        };
        let started = in_time(exchange.channel.context.settings(), "the KDC", start).await;
        let (mut context, ticket) = started.map_err(|why| exchange.without_credential(why))?;

        let proof = exchange.step(ticket).await?;
        let last = context.step(Some(&proof), None).map(|last| last.map(|last| last.to_vec()));
        let last =
            last.map_err(|e| exchange.refusal(format!("the broker's proof is wrong: {e}")))?;
        let offer = exchange.step(last.unwrap_or_default()).await?;
        let choice = choose_layer(&mut context, &offer).map_err(|why| exchange.refusal(why))?;
        exchange.step(choice).await.map(drop)
    }
}

fn without_scheme(path: &str) -> &str {
    path.strip_prefix("FILE:").or(path.strip_prefix("file:")).unwrap_or(path)
}

fn choose_layer(context: &mut ClientCtx, offer: &[u8]) -> Result<Vec<u8>, String> {
    let offer = context.unwrap(offer).map_err(|error| error.to_string())?;
    if offer.first().is_none_or(|layers| layers & NO_SECURITY_LAYER == 0) {
        return Err("the broker insists on a security layer, which Kafka does not have".into());
    }
    let choice = context.wrap(false, &[NO_SECURITY_LAYER, 0, 0, 0]);
    choice.map(|choice| choice.to_vec()).map_err(|error| error.to_string())
}

/// These calls block, on the KDC and on DNS.
impl Account {
    /// Returns the first message, which holds the ticket for the broker.
    fn start(&self, host: &str) -> Result<(ClientCtx, Vec<u8>), NoCredential> {
        let credential = self.credential()?;
        let service = &self.service;
        let start = || {
            let target = format!("{service}@{host}");
            let target = Name::new(target.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))?;
            let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
            let mut context = ClientCtx::new(Some(credential), target, flags, Some(GSS_MECH_KRB5));
            let ticket = context.step(None, None)?.map(|ticket| ticket.to_vec());
            Ok((context, ticket.unwrap_or_default()))
        };
        start().map_err(|error| {
            let advice = "check `sasl.kerberos.service.name`, and that the broker is reached by the \
                          host name in its principal";
            failure(&format!("no ticket for {service}/{host}"), error, advice)
        })
    }

    fn credential(&self) -> Result<Cred, NoCredential> {
        let mut cached = self.cached();
        let is_fresh = cached.as_ref().is_ok_and(|(_, left)| *left > MARGIN);
        if let Some((keytab, principal)) = self.keytab.as_ref().zip(self.principal.as_ref())
            && !is_fresh
        {
            match kinit(keytab, principal) {
                Ok(()) => cached = self.cached(),
                Err(failure) if cached.is_err() => return Err(failure),
                // The old ticket serves while it lasts.
                Err(_) => {}
            }
        }
        cached.map(|(credential, _)| credential).map_err(|error| {
            let advice = match self.keytab {
                Some(_) => "`KRB5CCNAME` must name a cache that `kinit` can fill, such as a file",
                None => "run `kinit`, or give `sasl.kerberos.keytab`",
            };
            let who = self.principal.as_deref().unwrap_or("anyone");
            failure(&format!("the cache has no valid ticket for {who}"), error, advice)
        })
    }

    /// The ticket-granting ticket, and how long it has left.
    fn cached(&self) -> Result<(Cred, Duration), GssError> {
        let name = |name: &String| Name::new(name.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL));
        let name = self.principal.as_ref().map(name).transpose()?;
        let credential = Cred::acquire(name.as_ref(), None, CredUsage::Initiate, None)?;
        credential.lifetime().map(|left| (credential, left))
    }
}

fn failure(what: &str, error: GssError, advice: &str) -> NoCredential {
    // The library's text opens with words that fit any failure, and has the cause in brackets.
    let text = error.to_string();
    let cause = text.split_once(" (").and_then(|(_, cause)| cause.strip_suffix(')'));
    let cause = match error.major.bits() == MajorFlags::GSS_S_CREDENTIALS_EXPIRED.bits() {
        true => "it has expired",
        false => cause.filter(|_| error.minor != 0).unwrap_or(&text),
    };
    match error.minor {
        KDC_UNREACHABLE => NoCredential::Unavailable(format!("{what}: {cause}")),
        _ => NoCredential::Refused(format!("{what} ({cause}); {advice}")),
    }
}

fn kinit(keytab: &Keytab, principal: &str) -> Result<(), NoCredential> {
    let mut command = Command::new("kinit");
    command.env("LC_ALL", "C").stdin(Stdio::null()).arg("-k");
    if let Keytab::At(path) = keytab {
        command.arg("-t").arg(path);
    }
    let output = command.args(["--", principal]).output().map_err(|error| {
        NoCredential::Refused(format!(
            "a keytab needs `kinit`, which cannot be run ({error}); install it, or name the \
             keytab in `KRB5_CLIENT_KTNAME`"
        ))
    })?;
    if output.status.success() {
        return Ok(());
    }
    let words = String::from_utf8_lossy(&output.stderr);
    let sentence = format!("no ticket for {principal} from the keytab: {}", words.trim());
    // In the words of MIT Kerberos, and of Heimdal.
    Err(match words.contains("contact any KDC") || words.contains("reach any KDC") {
        true => NoCredential::Unavailable(sentence),
        false => NoCredential::Refused(sentence),
    })
}
