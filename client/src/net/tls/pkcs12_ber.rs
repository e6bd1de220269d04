//! PKCS#12 stores in BER, as NSS and Bouncy Castle write them. `p12-keystore` reads only DER.
//!
//! A store is layers of ASN.1, each inside a string of the one before (RFC 7292), so each is
//! rewritten by itself.

use p12_keystore::{Pkcs12Archive, error::Error};
use pkcs8::der::Decode;

use super::{
    ber::{OCTET_STRING, SEQUENCE, Value},
    encrypted_key,
};

/// The same store in DER, or `None` if it is not one. Its MAC covers the bytes as they were, so it
/// is checked here and left out.
pub(super) fn to_der(bytes: &[u8], password: &str) -> Result<Option<Vec<u8>>, Error> {
    let Some(store) = Value::parse(bytes) else { return Ok(None) };
    let [version, content, ..] = store.parts() else { return Ok(None) };
    if pkcs12::pfx::Pfx::from_der(&store.to_der()).is_err() {
        return Ok(None);
    }
    // With its outer layer in DER, the library checks the MAC before it stumbles on the next.
    match Pkcs12Archive::from_pkcs12(&store.to_der(), password) {
        Ok(_) | Err(Error::DerError(_)) => {}
        Err(error) => return Err(error),
    }
    let rewritten = rewrite_safes(content, password);
    Ok(rewritten
        .map(|content| Value::Constructed(SEQUENCE, vec![version.clone(), content]).to_der()))
}

fn rewrite_safes(content: &Value, password: &str) -> Option<Value> {
    let [data_type, safes] = content.parts() else { return None };
    let as_data = |value: Value| {
        let string = Value::Primitive(OCTET_STRING, value.to_der());
        let tagged = Value::Constructed(0xa0, vec![string]);
        Value::Constructed(SEQUENCE, vec![data_type.clone(), tagged])
    };
    let safes = Value::parse(&safes.octets())?;
    let safes = safes.parts().iter().map(|safe| {
        let [safe_type, bags] = safe.parts() else { return None };
        let is_plain = safe_type.octets() == data_type.octets();
        let bags = if is_plain { bags.octets() } else { decrypt(bags, password)? };
        Value::parse(&bags).map(as_data)
    });
    Some(as_data(Value::Constructed(SEQUENCE, safes.collect::<Option<_>>()?)))
}

/// An encrypted safe is an algorithm and a string, as an encrypted key is.
fn decrypt(safe: &Value, password: &str) -> Option<Vec<u8>> {
    let [_version, content] = safe.parts().first()?.parts() else { return None };
    let [_type, algorithm, data] = content.parts() else { return None };
    let parts = vec![algorithm.clone(), Value::Primitive(OCTET_STRING, data.octets())];
    encrypted_key::pkcs8(&Value::Constructed(SEQUENCE, parts).to_der(), password).ok()
}
