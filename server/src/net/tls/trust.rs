//! Decides whether a peer's certificate comes from a trusted authority. As in Redis, the names in it
//! do not matter.
//!
//! webpki checks the chain. It refuses two kinds of certificate that OpenSSL makes by default and
//! Redis accepts: those of X.509 version 1 (`openssl x509 -req` before 3.2), and those marked as an
//! authority (`openssl req -x509`). Such a one is accepted here if it is itself trusted, or if a
//! chain without name constraints leads to a trusted authority. webpki also ignores `keyUsage` and `nsCertType`, by which an
//! authority limits what a certificate is for, so those are checked here.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    TrustAnchor, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_cert::certificate::Version;
use x509_cert::der::asn1::BitString;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    self, BasicConstraints, ExtendedKeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::{Certificate, TbsCertificate};

use crate::config::transport::{CertificateUser, ClientAuth};

/// A critical extension of any other kind may restrict a certificate in a way that is not checked.
const UNDERSTOOD: [ObjectIdentifier; 4] = [
    BasicConstraints::OID,
    pkix::KeyUsage::OID,
    ExtendedKeyUsage::OID,
    SubjectAltName::OID,
];

/// As many intermediate authorities as webpki follows.
const MAX_LINKS: usize = 6;

const NS_CERT_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");

/// What the peer is. Each has its bit in `nsCertType`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Client = 0x80,
    Server = 0x40,
}

#[derive(Debug)]
pub(super) struct Trust {
    /// Every configured certificate that is within its dates is trusted as a peer's own.
    known: Vec<Certificate>,
    /// Those of them that may sign others, in both forms.
    issuers: Vec<Certificate>,
    anchors: Vec<TrustAnchor<'static>>,
    client_auth: ClientAuth,
    algorithms: WebPkiSupportedAlgorithms,
}

fn malformed<E>(_: E) -> Error {
    CertificateError::BadEncoding.into()
}

fn key_of(certificate: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = certificate.tbs_certificate().subject_public_key_info();
    key.to_der().map(Into::into).map_err(malformed)
}

pub(super) fn public_key(der: &[u8]) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    key_of(&Certificate::from_der(der).map_err(malformed)?)
}

/// The names of the users that a client's certificate may stand for, in its order.
pub(super) fn user_names(der: &[u8], part: CertificateUser) -> Option<Vec<String>> {
    let body = || Some(Certificate::from_der(der).ok()?.tbs_certificate().clone());
    match part {
        CertificateUser::Off => None,
        CertificateUser::CommonName => {
            Some(vec![body()?.subject().common_name().ok()??.value().into()])
        }
        CertificateUser::Uri => {
            let (_, SubjectAltName(names)) = body()?.get_extension().ok()??;
            let uri = |name| match name {
                GeneralName::UniformResourceIdentifier(uri) => Some(uri.to_string()),
                _ => None,
            };
            Some(names.into_iter().filter_map(uri).collect())
        }
    }
}

fn is_authority(body: &TbsCertificate) -> der::Result<bool> {
    Ok(match body.get_extension::<BasicConstraints>()? {
        Some((_, constraints)) => constraints.ca,
        None => body.version() == Version::V1 && body.subject() == body.issuer(),
    })
}

fn may_sign(body: &TbsCertificate) -> bool {
    is_authority(body) == Ok(true) && has_usage(body, pkix::KeyUsage::key_cert_sign)
}

/// A certificate without `keyUsage` is good for any.
fn has_usage(body: &TbsCertificate, suffices: impl Fn(&pkix::KeyUsage) -> bool) -> bool {
    (body.get_extension()).is_ok_and(|found| found.is_none_or(|(_, usage)| suffices(&usage)))
}

fn is_understood(body: &TbsCertificate) -> bool {
    let mut extensions = body.extensions().into_iter().flatten();
    extensions.all(|other| !other.critical || UNDERSTOOD.contains(&other.extn_id))
}

/// Whether it may be an intermediate authority with this many others below it.
fn may_link(body: &TbsCertificate, below: usize, now: UnixTime, role: Role) -> bool {
    let has_room = |limits: BasicConstraints| {
        (limits.path_len_constraint).is_none_or(|most| below <= most.into())
    };
    may_sign(body)
        && is_understood(body)
        && check_dates(body, now).is_ok()
        && has_purpose(body, role)
        && matches!(body.get_extension::<NameConstraints>(), Ok(None))
        && (body.get_extension())
            .is_ok_and(|found| found.is_some_and(|(_, limits)| has_room(limits)))
}

fn is_signed<'a>(
    key: &SubjectPublicKeyInfoDer,
    message: &[u8],
    signature: &[u8],
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

fn check_dates(body: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = body.validity();
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

impl Trust {
    pub(super) fn new(
        authorities: &[CertificateDer],
        client_auth: ClientAuth,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, String> {
        let (mut known, mut issuers, mut anchors) = (Vec::new(), Vec::new(), Vec::new());
        // One odd certificate in a system's bundle must not spoil the others.
        for der in authorities {
            let (Ok(certificate), Ok(anchor)) = (
                Certificate::from_der(der),
                webpki::anchor_from_trusted_cert(der),
            ) else {
                tracing::warn!("Ignoring a CA certificate that cannot be parsed");
                continue;
            };
            if may_sign(certificate.tbs_certificate()) {
                issuers.push(certificate.clone());
                anchors.push(anchor.to_owned());
            }
            known.push(certificate);
        }
        if known.is_empty() && !authorities.is_empty() {
            return Err("none of the CA certificates can be parsed".into());
        }
        Ok(Self {
            known,
            issuers,
            anchors,
            client_auth,
            algorithms,
        })
    }

    fn verify(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
        role: Role,
    ) -> Result<(), Error> {
        let certificate = Certificate::from_der(der).map_err(malformed)?;
        let body = certificate.tbs_certificate();
        check_dates(body, now)?;
        check_role(body, role)?;
        // webpki does not look at an authority's dates; OpenSSL does.
        let current = || {
            (self.issuers.iter().zip(&self.anchors))
                .filter(|(issuer, _)| check_dates(issuer.tbs_certificate(), now).is_ok())
        };
        let is_known = self.known.contains(&certificate);
        if !is_known && body.version() != Version::V1 && is_authority(body) == Ok(false) {
            let anchors: Vec<_> = current().map(|(_, anchor)| anchor.clone()).collect();
            let entity = EndEntityCert::try_from(der).map_err(malformed)?;
            let mut chain = intermediates.to_vec();
            chain.retain(|der| {
                Certificate::from_der(der).is_ok_and(|link| may_sign(link.tbs_certificate()))
            });
            let usage = match role {
                Role::Client => KeyUsage::client_auth(),
                Role::Server => KeyUsage::server_auth(),
            };
            let all = self.algorithms.all;
            return (entity.verify_for_usage(all, &anchors, &chain, now, usage, None, None))
                .map(drop)
                .map_err(explain);
        }
        if !is_understood(body) {
            return Err(CertificateError::UnhandledCriticalExtension.into());
        }
        let links = intermediates.iter().take(MAX_LINKS);
        let links: Vec<_> = links.flat_map(|der| Certificate::from_der(der)).collect();
        let mut last = &certificate;
        for below in 0..=links.len() {
            let has_issued = |issuer: &Certificate| self.has_issued(issuer, last) == Ok(true);
            let mut issuers = current().filter(|(_, anchor)| anchor.name_constraints.is_none());
            if is_known || issuers.any(|(issuer, _)| has_issued(issuer)) {
                return Ok(());
            }
            let mut fit =
                (links.iter()).filter(|link| may_link(link.tbs_certificate(), below, now, role));
            match fit.find(|link| has_issued(link)) {
                Some(link) => last = link,
                None => break,
            }
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    fn has_issued(&self, issuer: &Certificate, certificate: &Certificate) -> Result<bool, Error> {
        let body = certificate.tbs_certificate();
        if body.issuer() != issuer.tbs_certificate().subject() {
            return Ok(false);
        }
        let named = der::Any::encode_from(body.signature()).map_err(malformed)?;
        let algorithms = (self.algorithms.all.iter())
            .filter(|algorithm| *algorithm.signature_alg_id() == *named.value());
        let message = body.to_der().map_err(malformed)?;
        let signature = certificate.signature().raw_bytes();
        Ok(is_signed(&key_of(issuer)?, &message, signature, algorithms))
    }

    /// rustls's own checks of a handshake's signature cannot read a certificate of version 1.
    fn verify_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms);
        is_signed(&public_key(der)?, message, signed.signature(), algorithms)
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }
}

fn has_purpose(body: &TbsCertificate, role: Role) -> bool {
    let purpose = match role {
        Role::Client => rfc5280::ID_KP_CLIENT_AUTH,
        Role::Server => rfc5280::ID_KP_SERVER_AUTH,
    };
    (body.get_extension::<ExtendedKeyUsage>())
        .is_ok_and(|found| found.is_none_or(|(_, purposes)| purposes.0.contains(&purpose)))
}

/// Each of three extensions may keep a certificate from a role.
fn check_role(body: &TbsCertificate, role: Role) -> Result<(), Error> {
    let mut types = (body.extensions().into_iter().flatten())
        .filter(|extension| extension.extn_id == NS_CERT_TYPE)
        .map(|extension| BitString::from_der(extension.extn_value.as_bytes()));
    let has_role =
        |bits: BitString| matches!(bits.raw_bytes(), [first, ..] if first & role as u8 != 0);
    let suffices = |usage: &pkix::KeyUsage| {
        usage.digital_signature()
            || usage.key_agreement()
            || (role == Role::Server && usage.key_encipherment())
    };
    let is_allowed = has_purpose(body, role)
        && types.all(|bits| bits.is_ok_and(has_role))
        && has_usage(body, suffices);
    (is_allowed.then_some(())).ok_or(CertificateError::InvalidPurpose.into())
}

fn explain(error: webpki::Error) -> Error {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        other => CertificateError::Other(rustls::OtherError(std::sync::Arc::new(other))),
    }
    .into()
}

/// The methods that the verifiers of both sides have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls12(message, der, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = public_key(der)?;
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    signature_checks!();

    fn offer_client_auth(&self) -> bool {
        self.client_auth != ClientAuth::No
    }

    fn client_auth_mandatory(&self) -> bool {
        self.client_auth == ClientAuth::Yes
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(der, intermediates, now, Role::Client)?;
        Ok(ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for Trust {
    signature_checks!();

    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(der, intermediates, now, Role::Server)?;
        Ok(ServerCertVerified::assertion())
    }
}
