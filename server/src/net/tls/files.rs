//! Reads certificates and keys from PEM files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use super::{keys, needs_authorities, trust};
use crate::config::transport::Settings;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A setting's name and its value.
pub(super) type Named<'a> = (&'static str, &'a [u8]);
type Certificates = Vec<CertificateDer<'static>>;

/// A chain of certificates with the key of the first.
pub(super) fn identity(
    certificate: Named,
    key: Named,
    passphrase: Named,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, String> {
    let (chain, public_key) = load(certificate, |path| {
        let chain = certificates(path)?;
        let public_key = trust::public_key(&chain[0]).map_err(io::Error::other)?;
        Ok((chain, public_key))
    })?;
    let signer = load(key, |path| {
        let key = keys::parse(&read(path)?, passphrase.0, passphrase.1)?;
        let signer = (provider.key_provider.load_private_key(key)).or(Err(io::Error::other(
            "the key must be RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519",
        )))?;
        // `CertifiedKey::keys_match` cannot read a certificate of version 1.
        if signer.public_key() != Some(public_key) {
            return Err(io::Error::other(format!(
                "it is not the key of {}",
                certificate.0
            )));
        }
        Ok(signer)
    })?;
    Ok(CertifiedKey::new(chain, signer))
}

/// The certificates of `tls-ca-cert-file` and `tls-ca-cert-dir`.
pub(super) fn authorities(settings: &Settings) -> Result<Certificates, String> {
    let mut found = Vec::new();
    if !settings.tls_ca_cert_file.is_empty() {
        found = load(
            ("tls-ca-cert-file", &settings.tls_ca_cert_file),
            certificates,
        )?;
    }
    if !settings.tls_ca_cert_dir.is_empty() {
        found.extend(load(
            ("tls-ca-cert-dir", &settings.tls_ca_cert_dir),
            hashed_certificates,
        )?);
    }
    if found.is_empty() && needs_authorities(settings) {
        return Err(
            "tls-ca-cert-file or tls-ca-cert-dir must hold a certificate while tls-auth-clients, \
            tls-replication or tls-cluster is on"
                .into(),
        );
    }
    Ok(found)
}

pub(super) fn load<T>(
    (name, path): Named,
    read: impl FnOnce(&Path) -> io::Result<T>,
) -> Result<T, String> {
    if path.is_empty() {
        return Err(format!("{name} is not set"));
    }
    let path = Path::new(OsStr::from_bytes(path));
    read(path).map_err(|error| format!("{name} {path:?}: {error}"))
}

/// Only a regular file is opened, since a pipe or a device could hold up the server for ever.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it is not a regular file of at most {limit} MiB"
        )));
    }
    fs::read(path)
}

/// At least one.
pub(super) fn certificates(path: &Path) -> io::Result<Certificates> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(io::Error::other("it holds no certificate in PEM format")),
        Err(_) => Err(io::Error::other("its PEM format is damaged")),
    }
}

/// OpenSSL trusts only the files that `openssl rehash` has named, so no others are trusted here.
fn hashed_certificates(folder: &Path) -> io::Result<Certificates> {
    let is_hashed = |name: &str| {
        name.split_once('.').is_some_and(|(hash, number)| {
            hash.len() == 8
                && u32::from_str_radix(hash, 16).is_ok()
                && number.parse::<u32>().is_ok()
        })
    };
    let mut found = Vec::new();
    for entry in folder.read_dir()? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        // The link to a certificate that has been removed may be left.
        if name.to_str().is_some_and(is_hashed) && path.exists() {
            let in_file = |error| io::Error::other(format!("{name:?}: {error}"));
            found.extend(certificates(&path).map_err(in_file)?);
        }
    }
    if found.is_empty() {
        tracing::warn!(
            "{folder:?} has no certificate under a hashed name; run `openssl rehash` on it"
        );
    }
    Ok(found)
}
