//! What the TLS options ask for.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, InconsistentKeys, RootCertStore,
    SignatureScheme,
};

use crate::options::Access;

#[derive(Clone)]
pub(crate) struct Tls {
    config: Arc<ClientConfig>,
    sni: Option<String>,
}

impl Tls {
    pub(crate) fn new(options: &Access) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with just a C compiler"
        )]
        let provider = Arc::new(ring::default_provider());
        let trusting = Arc::new(TrustAny(provider.signature_verification_algorithms));
        let keys = provider.key_provider;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = match options.insecure {
            true => builder
                .dangerous()
                .with_custom_certificate_verifier(trusting),
            false => builder.with_root_certificates(authorities(options)?),
        };
        let config = match options.cert.as_ref().zip(options.key.as_ref()) {
            Some((cert, key)) => {
                let chain = certificates(cert).context("--cert")?;
                let key = PrivateKeyDer::from_pem_file(key)
                    .with_context(|| format!("--key: cannot read {}", key.display()))?;
                let identity =
                    CertifiedKey::new(chain, keys.load_private_key(key).context("--key")?);
                // A certificate of version 1, as `openssl x509 -req` makes, cannot be compared.
                ensure!(
                    identity.keys_match() != Err(InconsistentKeys::KeyMismatch.into()),
                    "--key is not the key of --cert"
                );
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self {
            config: Arc::new(config),
            sni: options.sni.clone(),
        })
    }

    pub(crate) fn connection(&self, host: &str) -> Result<ClientConnection> {
        let name = self.sni.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name).with_context(|| format!("bad name {name:?}"))?;
        Ok(ClientConnection::new(self.config.clone(), name.to_owned())?)
    }
}

fn authorities(options: &Access) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &options.cacert {
        Some(path) => certificates(path).context("--cacert")?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    ensure!(
        !roots.is_empty(),
        "no authority is trusted; name one with --cacert"
    );
    Ok(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        !found.is_empty(),
        "{} has no certificate in PEM",
        path.display()
    );
    Ok(found)
}

/// `--insecure`. A signature proves nothing when the certificate is not checked.
#[derive(Debug)]
struct TrustAny(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for TrustAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
