//! Reads a private key from PEM. rustls cannot decrypt one, but the library beneath it can.

use std::ffi::CString;
use std::{io, ptr, slice};

use aws_lc_sys as lc;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

/// `setting` is the one that gives the passphrase. The parsers' errors are not shown, since they may
/// quote the file.
pub(super) fn parse(
    pem: &[u8],
    setting: &str,
    passphrase: &[u8],
) -> io::Result<PrivateKeyDer<'static>> {
    let marks = ["BEGIN ENCRYPTED PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"];
    let is_encrypted =
        (marks.iter()).any(|mark| memchr::memmem::find(pem, mark.as_bytes()).is_some());
    let key = match (is_encrypted, passphrase) {
        (false, _) => {
            (PrivateKeyDer::from_pem_slice(pem)).or(Err("it holds no key in PEM format".into()))
        }
        (true, []) => Err(format!("it is encrypted, and {setting} is not set")),
        (true, _) => (decrypt(pem, passphrase).map(Into::into)).ok_or(format!(
            "{setting} does not decrypt it, or its cipher is not AES or DES in CBC mode"
        )),
    };
    key.map_err(io::Error::other)
}

fn decrypt(pem: &[u8], passphrase: &[u8]) -> Option<PrivatePkcs8KeyDer<'static>> {
    let (passphrase, len) = (CString::new(passphrase).ok()?, pem.len().try_into().ok()?);
    let (mut start, mut size) = (ptr::null(), 0);
    // SAFETY: `pem` and `passphrase` outlive the calls, which only read them. Without a callback,
    // the last argument of the reader is the passphrase, so it never prompts. No null pointer is
    // passed on but to the functions that free, and the output is copied before it is freed.
    unsafe {
        let input = lc::BIO_new_mem_buf(pem.as_ptr().cast(), len);
        let output = lc::BIO_new(lc::BIO_s_mem());
        let mut key = ptr::null_mut();
        if !input.is_null() && !output.is_null() {
            let passphrase = passphrase.as_ptr().cast_mut().cast();
            key = lc::PEM_read_bio_PrivateKey(input, ptr::null_mut(), None, passphrase);
        }
        let is_read = !key.is_null()
            && lc::i2d_PKCS8PrivateKeyInfo_bio(output, key) == 1
            && lc::BIO_mem_contents(output, &mut start, &mut size) == 1;
        let der = is_read.then(|| slice::from_raw_parts(start, size).to_vec());
        lc::EVP_PKEY_free(key);
        lc::BIO_free(output);
        lc::BIO_free(input);
        lc::ERR_clear_error();
        der.map(Into::into)
    }
}
