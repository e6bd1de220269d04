//! Private keys in PEM, in the encryptions that OpenSSL and Java write.

use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, block_padding::Pkcs7};
use md5::{Digest, Md5};
use pem::Pem;
use pkcs8::{EncryptedPrivateKeyInfoRef, der::Decode};
use pkcs12::{
    kdf::{Pkcs12KeyType, derive_key_utf8},
    pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams},
};
use rustls::pki_types::PrivateKeyDer;

pub(super) const WRONG_PASSWORD: &str = "holds a key that does not open with `ssl.key.password`";

const UNKNOWN_CIPHER: &str = "holds a key in an encryption that is not supported; convert it \
                              with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";

pub(super) fn open(
    section: &Pem,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, String> {
    let password = password.ok_or("holds an encrypted key, which needs `ssl.key.password`")?;
    let plain = match section.headers().get("DEK-Info") {
        Some(header) => traditional(section.contents(), header, password)?,
        None => pkcs8(section.contents(), password)?,
    };
    // One wrong password in 256 gets past the check of the padding.
    PrivateKeyDer::try_from(plain).map_err(|_| WRONG_PASSWORD.into())
}

/// Opens PKCS#8's `EncryptedPrivateKeyInfo`, whatever it holds.
pub(super) fn pkcs8(der: &[u8], password: &str) -> Result<Vec<u8>, &'static str> {
    if let Ok(key) = EncryptedPrivateKeyInfoRef::from_der(der)
        && let Some(scheme) = key.encryption_algorithm.pbes2()
    {
        return scheme.decrypt(password, key.encrypted_data.as_bytes()).map_err(|_| WRONG_PASSWORD);
    }
    // `-v1 PBE-SHA1-3DES`, which keys for Java often have because older Java reads little else.
    let key = EncryptedPrivateKeyInfo::from_der(der).map_err(|_| UNKNOWN_CIPHER)?;
    let algorithm = key.encryption_algorithm;
    let parameters = algorithm
        .parameters
        .and_then(|parameters| parameters.decode_as::<Pkcs12PbeParams>().ok())
        .ok_or(UNKNOWN_CIPHER)?;
    let derive = |purpose, length| {
        let salt = parameters.salt.as_bytes();
        derive_key_utf8::<sha1::Sha1>(password, salt, purpose, parameters.iterations, length)
            .map_err(|_| WRONG_PASSWORD)
    };
    let (iv, data) = (derive(Pkcs12KeyType::Iv, 8)?, key.encrypted_data.as_bytes());
    match algorithm.oid {
        pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC => {
            decrypt::<des::TdesEde3>(&derive(Pkcs12KeyType::EncryptionKey, 24)?, &iv, data)
        }
        // Older stores keep their certificates under this one.
        pkcs12::PKCS_12_PBEWITH_SHAAND40_BIT_RC2_CBC => {
            decrypt::<rc2::Rc2>(&derive(Pkcs12KeyType::EncryptionKey, 5)?, &iv, data)
        }
        _ => Err(UNKNOWN_CIPHER),
    }
}

/// What `openssl genrsa -des3` and its like wrote before OpenSSL 3.
fn traditional(data: &[u8], header: &str, password: &str) -> Result<Vec<u8>, &'static str> {
    let (cipher, iv) = header.split_once(',').ok_or(UNKNOWN_CIPHER)?;
    let iv = hex::decode(iv.trim()).map_err(|_| UNKNOWN_CIPHER)?;
    let seed = [password.as_bytes(), iv.get(..8).ok_or(UNKNOWN_CIPHER)?].concat();
    let first = Md5::digest(&seed);
    let secret = [first, Md5::new().chain_update(first).chain_update(&seed).finalize()].concat();
    match cipher {
        "DES-EDE3-CBC" => decrypt::<des::TdesEde3>(&secret[..24], &iv, data),
        "AES-128-CBC" => decrypt::<aes::Aes128>(&secret[..16], &iv, data),
        "AES-192-CBC" => decrypt::<aes::Aes192>(&secret[..24], &iv, data),
        "AES-256-CBC" => decrypt::<aes::Aes256>(&secret, &iv, data),
        _ => Err(UNKNOWN_CIPHER),
    }
}

fn decrypt<C: BlockCipherDecrypt + KeyInit>(
    secret: &[u8],
    iv: &[u8],
    data: &[u8],
) -> Result<Vec<u8>, &'static str> {
    let cipher = cbc::Decryptor::<C>::new_from_slices(secret, iv).map_err(|_| UNKNOWN_CIPHER)?;
    cipher.decrypt_padded_vec::<Pkcs7>(data).map_err(|_| WRONG_PASSWORD)
}
