//! SCRAM (RFC 5802 and 7677) as Kafka speaks it: no channel binding, and no SASLprep.

use std::sync::Mutex;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use futures_core::future::BoxFuture;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha512};

use super::{Exchange, Mechanism};
use crate::{Error, config::Secret, net::context::lock};

/// Fewer would make a captured exchange cheap to crack. More would let a broker stall the
/// runtime; Kafka itself allows 16,384.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=100_000;

#[derive(Clone, Copy)]
pub(super) enum Hash {
    Sha256,
    Sha512,
}

/// Evaluates `$body` with `$digest` as the type of the hash function.
macro_rules! with_digest {
    ($hash:expr, $digest:ident => $body:expr) => {
        match $hash {
            Hash::Sha256 => {
                type $digest = Sha256;
                $body
            }
            Hash::Sha512 => {
                type $digest = Sha512;
                $body
            }
        }
    };
}

impl Hash {
    fn digest(self, data: &[u8]) -> Vec<u8> {
        with_digest!(self, D => D::digest(data).to_vec())
    }

    fn hmac(self, key: &[u8], data: &[u8]) -> Vec<u8> {
        with_digest!(self, D => {
            let mac = Hmac::<D>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(data).finalize().into_bytes().to_vec()
        })
    }

    fn stretch(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        with_digest!(self, D => {
            let mut salted = vec![0; D::output_size()];
            pbkdf2::pbkdf2_hmac::<D>(password, salt, iterations, &mut salted);
            salted
        })
    }
}

pub(super) struct Scram {
    hash: Hash,
    user: String,
    password: Secret,
    delegation_token: bool,
    /// Stretching takes milliseconds, and every broker sends the same salt.
    stretched: Mutex<Option<Stretched>>,
}

struct Stretched {
    salt: Vec<u8>,
    iterations: u32,
    password: Vec<u8>,
}

/// The client's last message, and the signature that the server must answer it with.
struct Proof {
    message: String,
    server_signature: Vec<u8>,
}

impl Mechanism for Scram {
    fn authenticate<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.log_in(exchange))
    }
}

impl Scram {
    pub(super) fn new(hash: Hash, user: &str, password: &str, delegation_token: bool) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        let password = Secret::new(password);
        Self { hash, user, password, delegation_token, stretched: Mutex::new(None) }
    }

    async fn log_in(&self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| exchange.refusal(error))?;
        let nonce = BASE64.encode(random);

        let challenge = exchange.step(format!("n,,{}", self.greeting(&nonce))).await?;
        let proof = self.prove(&nonce, &String::from_utf8_lossy(&challenge));
        let proof = proof.map_err(|problem| exchange.refusal(problem))?;
        let last = exchange.step(proof.message.clone()).await?;
        let verdict = proof.verify(&String::from_utf8_lossy(&last));
        verdict.map_err(|problem| exchange.refusal(problem))
    }

    fn greeting(&self, nonce: &str) -> String {
        let extension = if self.delegation_token { ",tokenauth=true" } else { "" };
        format!("n={},r={nonce}{extension}", self.user)
    }

    fn prove(&self, nonce: &str, challenge: &str) -> Result<Proof, String> {
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let (Some(both_nonces), Some(Ok(salt)), Some(Ok(iterations))) =
            (field("r="), field("s=").map(|salt| BASE64.decode(salt)), field("i=").map(str::parse))
        else {
            return Err("the broker's challenge is malformed".into());
        };
        if both_nonces.strip_prefix(nonce).is_none_or(str::is_empty) {
            return Err("the broker's nonce does not extend ours".into());
        }
        if !ITERATIONS.contains(&iterations) {
            let (least, most) = ITERATIONS.into_inner();
            return Err(format!(
                "the broker asks for {iterations} iterations, not {least} to {most}"
            ));
        }

        let hash = self.hash;
        let password = self.stretch(salt, iterations);
        let unproven = format!("c=biws,r={both_nonces}");
        let transcript = format!("{},{challenge},{unproven}", self.greeting(nonce));
        let client_key = hash.hmac(&password, b"Client Key");
        let signature = hash.hmac(&hash.digest(&client_key), transcript.as_bytes());
        let proof: Vec<_> =
            client_key.iter().zip(signature).map(|(key, byte)| key ^ byte).collect();
        let server_key = hash.hmac(&password, b"Server Key");
        Ok(Proof {
            message: format!("{unproven},p={}", BASE64.encode(proof)),
            server_signature: hash.hmac(&server_key, transcript.as_bytes()),
        })
    }

    fn stretch(&self, salt: Vec<u8>, iterations: u32) -> Vec<u8> {
        let mut cache = lock(&self.stretched);
        cache.take_if(|known| known.salt != salt || known.iterations != iterations);
        let known = cache.get_or_insert_with(|| {
            let password = self.hash.stretch(self.password.expose().as_bytes(), &salt, iterations);
            Stretched { salt, iterations, password }
        });
        known.password.clone()
    }
}

impl Proof {
    /// The signature is good for one exchange only, so the time of comparing it reveals nothing.
    fn verify(&self, verdict: &str) -> Result<(), String> {
        match verdict.split(',').next().and_then(|field| field.split_once('=')) {
            Some(("v", signature)) if signature == BASE64.encode(&self.server_signature) => Ok(()),
            Some(("e", reason)) => Err(reason.into()),
            _ => Err("the broker did not prove that it knows the password".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example of RFC 7677, section 3.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const BOTH: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

    fn scram() -> Scram {
        Scram::new(Hash::Sha256, "user", "pencil", false)
    }

    #[test]
    fn follows_the_example_of_the_rfc_whatever_salt_came_before() {
        let scram = scram();
        scram.prove(NONCE, &format!("r={BOTH},s=AAAA,i=4096")).unwrap();

        assert_eq!(scram.greeting(NONCE), format!("n=user,r={NONCE}"));
        let proof = scram.prove(NONCE, &format!("r={BOTH},s={SALT},i=4096")).unwrap();
        let expected = format!("c=biws,r={BOTH},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(proof.message, expected);
        assert_eq!(proof.verify("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Ok(()));

        for forged in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", ""] {
            assert!(proof.verify(forged).unwrap_err().contains("did not prove"));
        }
        assert_eq!(proof.verify("e=invalid-proof").unwrap_err(), "invalid-proof");
    }

    #[test]
    fn a_weak_or_malformed_challenge_gets_no_proof() {
        for (challenge, problem) in [
            (format!("r=other,s={SALT},i=4096"), "nonce"),
            (format!("r={NONCE},s={SALT},i=4096"), "nonce"),
            (format!("r={BOTH},s={SALT},i=4095"), "4095 iterations"),
            (format!("r={BOTH},s={SALT},i=4000000000"), "4000000000 iterations"),
            (format!("r={BOTH},s=!,i=4096"), "malformed"),
            (format!("m=extension,r={BOTH},s={SALT},i=4096"), "malformed"),
            (String::new(), "malformed"),
        ] {
            assert!(
                scram().prove(NONCE, &challenge).err().unwrap().contains(problem),
                "{challenge}"
            );
        }
    }

    #[test]
    fn the_greeting_escapes_the_user_and_marks_a_delegation_token() {
        let scram = Scram::new(Hash::Sha512, "a=b,c", "secret", true);
        assert_eq!(scram.greeting("n"), "n=a=3Db=2Cc,r=n,tokenauth=true");
    }
}
