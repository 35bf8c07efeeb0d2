//! TLS through rustls, with Redis's settings.

mod files;
mod keys;
mod renewal;
mod sessions;
mod suites;
mod trust;
mod tunnel;

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};

use self::files::Named;
use self::sessions::Sessions;
use self::trust::Trust;
pub(super) use self::tunnel::Tunnel;
use crate::config::tls::{Tls, TlsContexts};
use crate::config::transport::{ClientAuth, Settings};

/// Reads the files, if any use of TLS is on. An error names the setting at fault.
pub(crate) fn load(settings: &Settings) -> Result<Tls, String> {
    let is_on = settings.tls_port != 0 || settings.tls_replication || settings.tls_cluster;
    if !is_on {
        return Ok(Tls::default());
    }
    let stamps = renewal::stamps(settings);
    let contexts = Arc::new(Mutex::new(contexts(settings)?));
    if settings.tls_auto_reload_interval > 0 {
        renewal::watch(&contexts, settings, stamps)
            .map_err(|error| format!("tls-auto-reload-interval: {error}"))?;
    }
    Ok(Tls(Some(contexts)))
}

fn contexts(settings: &Settings) -> Result<TlsContexts, String> {
    let (provider, versions) = suites::choose(settings)?;
    let provider = Arc::new(provider);
    let identity = |certificate, key, passphrase| {
        files::identity(certificate, key, passphrase, &provider)
            .map(SingleCertAndKey::from)
            .map(Arc::new)
    };
    let as_server = identity(
        ("tls-cert-file", &settings.tls_cert_file),
        ("tls-key-file", &settings.tls_key_file),
        ("tls-key-file-pass", &settings.tls_key_file_pass),
    )?;
    let as_client = match (
        &settings.tls_client_cert_file[..],
        &settings.tls_client_key_file[..],
    ) {
        ([], []) => as_server.clone(),
        (certificate, key) => identity(
            ("tls-client-cert-file", certificate),
            ("tls-client-key-file", key),
            (
                "tls-client-key-file-pass",
                &settings.tls_client_key_file_pass,
            ),
        )?,
    };
    let trust = Arc::new(Trust::new(
        &files::authorities(settings)?,
        settings.tls_auth_clients,
        provider.signature_verification_algorithms,
    )?);

    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|error| format!("tls-protocols: {error}"))?
        .with_client_cert_verifier(trust.clone())
        .with_cert_resolver(as_server);
    server.ignore_client_order = settings.tls_prefer_server_ciphers;
    server.session_storage = if settings.tls_session_caching {
        Arc::new(Sessions::new(settings))
    } else {
        Arc::new(NoServerSessionStorage {})
    };
    let client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|error| format!("tls-protocols: {error}"))?
        .dangerous()
        .with_custom_certificate_verifier(trust)
        .with_client_cert_resolver(as_client);
    Ok(TlsContexts {
        server: Arc::new(server),
        client: Arc::new(client),
        lifeline: None,
    })
}

/// For a program that connects to servers as they do to each other. Each file comes with the name by
/// which an error calls it. `identity` is a certificate and its key.
pub fn client_tls(
    authorities: Named,
    identity: Option<(Named, Named)>,
) -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let trust = Trust::new(
        &files::load(authorities, files::certificates)?,
        ClientAuth::No,
        provider.signature_verification_algorithms,
    )?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust));
    let Some((certificate, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let identity = files::identity(certificate, key, ("a passphrase", b""), &provider)?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

fn needs_authorities(settings: &Settings) -> bool {
    settings.tls_auth_clients != ClientAuth::No || settings.tls_replication || settings.tls_cluster
}
