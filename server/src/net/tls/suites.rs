//! Turns `tls-protocols`, `tls-ciphers` and `tls-ciphersuites`, which are in OpenSSL's notation,
//! into rustls's versions and cipher suites.

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite as suite, default_provider};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::config::transport::Settings;

/// A suite, with its name and the groups that it is in.
type Suite = (SupportedCipherSuite, &'static str);

/// The groups that hold every suite of TLS 1.2 that there is here.
const EVERY_CIPHER: &str = "ALL DEFAULT HIGH TLSv1.2 ECDHE EECDH ECDH kECDHE kEECDH";

#[rustfmt::skip]
static CIPHERS: [Suite; 6] = [
    (suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 ECDSA aECDSA AES AESGCM AES256"),
    (suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AESGCM AES256"),
    (suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 ECDSA aECDSA CHACHA20"),
    (suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"),
    (suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 ECDSA aECDSA AES AESGCM AES128"),
    (suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AESGCM AES128"),
];

#[rustfmt::skip]
static CIPHERSUITES: [Suite; 3] = [
    (suite::TLS13_AES_256_GCM_SHA384, "TLS_AES_256_GCM_SHA384"),
    (suite::TLS13_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256"),
    (suite::TLS13_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256"),
];

type Versions = Vec<&'static SupportedProtocolVersion>;

pub(super) fn choose(settings: &Settings) -> Result<(CryptoProvider, Versions), String> {
    let versions = versions(&String::from_utf8_lossy(&settings.tls_protocols))?;
    let mut provider = default_provider();
    provider.cipher_suites.clear();
    for (version, name, list, suites) in [
        (
            &TLS13,
            "tls-ciphersuites",
            &settings.tls_ciphersuites,
            &CIPHERSUITES[..],
        ),
        (&TLS12, "tls-ciphers", &settings.tls_ciphers, &CIPHERS[..]),
    ] {
        let list = String::from_utf8_lossy(list);
        if asks_for_larger_keys(&list) {
            return Err(format!("{name}: a SECLEVEL above 2 is not enforced"));
        }
        let chosen = select(&list, suites);
        if chosen.is_empty() && versions.contains(&version) {
            let names: Vec<_> = suites.iter().copied().map(name_of).collect();
            return Err(format!("{name} selects none of {}", names.join(", ")));
        }
        provider
            .cipher_suites
            .extend(chosen.iter().map(|suite| suite.0));
    }
    Ok((provider, versions))
}

/// All that is supported meets OpenSSL's security level 2, and not all of it a higher one.
fn asks_for_larger_keys(list: &str) -> bool {
    (list.split("@SECLEVEL=").skip(1)).any(|rest| !rest.starts_with(['0', '1', '2']))
}

fn name_of((_, names): Suite) -> &'static str {
    names.split(' ').next().unwrap_or(names)
}

fn versions(list: &str) -> Result<Versions, String> {
    let mut versions = Vec::new();
    for word in list.split_whitespace() {
        match word.to_ascii_lowercase().as_str() {
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1" | "tlsv1.1" => tracing::warn!("Not offering {word}, which is obsolete"),
            _ => return Err(format!("tls-protocols: {word:?} is not TLSv1.2 or TLSv1.3")),
        }
    }
    match (versions.is_empty(), list.trim().is_empty()) {
        (true, true) => Ok(vec![&TLS13, &TLS12]),
        (true, false) => Err("tls-protocols must include TLSv1.2 or TLSv1.3".into()),
        (false, _) => Ok(versions),
    }
}

/// Follows a cipher list. As in OpenSSL, an unknown word matches nothing.
fn select(list: &str, suites: &[Suite]) -> Vec<Suite> {
    if list.is_empty() {
        return suites.to_vec();
    }
    let (mut allowed, mut chosen) = (suites.to_vec(), Vec::new());
    // What follows an `@` sorts by strength or sets a security level.
    for rule in list
        .split([':', ',', ' '])
        .filter_map(|rule| rule.split('@').next())
    {
        let groups = rule.trim_start_matches(['!', '-', '+']);
        let matches = |(_, names): &Suite| {
            let names = names.split(' ').chain(EVERY_CIPHER.split(' '));
            (groups.split('+')).all(|group| names.clone().any(|name| name == group))
        };
        match rule.chars().next() {
            Some('!') => {
                allowed.retain(|suite| !matches(suite));
                chosen.retain(|suite| !matches(suite));
            }
            Some('-') => chosen.retain(|suite| !matches(suite)),
            Some('+') => chosen.sort_by_key(matches),
            _ => {
                for suite in allowed.iter().filter(|suite| matches(suite)) {
                    if !chosen.contains(suite) {
                        chosen.push(*suite);
                    }
                }
            }
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cipher_lists_read_as_in_openssl() {
        for (list, expected) in [
            ("DEFAULT:!MEDIUM", &[0, 1, 2, 3, 4, 5][..]),
            ("HIGH:!aNULL:!MD5:!RSA:!CHACHA20:@STRENGTH", &[0, 1, 4, 5]),
            (
                "ECDHE-RSA-AES128-GCM-SHA256:DHE-RSA-AES128-SHA:ECDHE-RSA-AES256-GCM-SHA384",
                &[5, 1],
            ),
            ("EECDH+aRSA+AESGCM,+AES256", &[5, 1]),
            ("ALL:-AES:!ECDSA:AES128", &[3, 5]),
            ("DEFAULT@SECLEVEL=2:!aRSA", &[0, 2, 4]),
            ("RC4", &[]),
        ] {
            let expected: Vec<_> = expected.iter().map(|at: &usize| CIPHERS[*at]).collect();
            assert_eq!(select(list, &CIPHERS), expected, "{list}");
        }
    }
}
