//! What an error means for a call, and how it is put to an operator.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use tonic::{Code, Status};

pub(super) const CLOSED: &str = "the connection has ended";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The call may still take effect, or this member is of no use.
    Broken,
    /// etcd has finished with the call.
    Refused,
    /// The call was not made, for want of a valid token.
    Token,
    /// A login has found authentication switched off.
    NoUsers,
}

#[derive(Debug)]
pub(super) struct EtcdFailure {
    pub(super) kind: FailureKind,
    pub(super) cause: String,
}

/// Parts of etcd's messages, whose codes differ between its releases.
#[rustfmt::skip]
const KNOWN: &[(&str, FailureKind, &str)] = &[
    ("invalid auth token", FailureKind::Token, "etcd rejects the token"),
    ("revision in header is old", FailureKind::Token, "etcd rejects the token, since its users have changed"),
    ("revision of auth store is old", FailureKind::Token, "etcd rejects the token, since its users have changed"),
    ("user name is empty", FailureKind::Token, "etcd needs cluster-etcd-user"),
    ("authentication is not enabled", FailureKind::NoUsers, "etcd has no users"),
    ("database space exceeded", FailureKind::Refused, "etcd's quota of space is full"),
    ("request is too large", FailureKind::Refused, "the request is too large for etcd"),
    ("grpc: received message larger than max", FailureKind::Refused, "the request is too large for etcd"),
    ("no leader", FailureKind::Broken, "the member has no leader"),
];

impl EtcdFailure {
    pub(super) fn broken(cause: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::Broken,
            cause: cause.into(),
        }
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.kind == FailureKind::Refused
    }

    fn known(message: &str) -> Option<Self> {
        let (_, kind, cause) = KNOWN.iter().find(|(part, ..)| message.contains(part))?;
        Some(Self {
            kind: *kind,
            cause: (*cause).into(),
        })
    }

    pub(super) fn of_cancelled_watch(reason: &str) -> Self {
        let words = reason.rsplit("etcdserver: ").next().unwrap_or(reason);
        Self::known(reason)
            .unwrap_or_else(|| Self::broken(format!("etcd has cancelled the watch: {words}")))
    }

    /// The innermost error has the words of the system or of TLS. The others name layers.
    pub(super) fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let root = successors(Some(error), |error| (*error).source()).last();
        let text = root.unwrap_or(error).to_string();
        // That is HTTP/2's word for any end of the connection.
        if text.ends_with("broken pipe") {
            return Self::broken(CLOSED);
        }
        // HTTP/2 goes on to quote a frame's bytes.
        Self::broken(text.split(" (b\"").next().unwrap_or(CLOSED))
    }

    fn of_status(status: &Status) -> Self {
        // tonic makes up a status for an error of the connection, with any of the codes.
        if let Some(source) = status.source() {
            return Self::of_transport(source);
        }
        let message = status.message();
        Self::known(message).unwrap_or_else(|| match message.strip_prefix("etcdserver: ") {
            Some(words) => Self {
                kind: match status.code() {
                    Code::Unauthenticated => FailureKind::Token,
                    Code::InvalidArgument
                    | Code::NotFound
                    | Code::OutOfRange
                    | Code::PermissionDenied
                    | Code::ResourceExhausted => FailureKind::Refused,
                    _ => FailureKind::Broken,
                },
                cause: format!("etcd says: {words}"),
            },
            None if message.is_empty() => Self::broken(status.code().description()),
            None => Self::broken(message),
        })
    }
}

impl From<Status> for EtcdFailure {
    fn from(status: Status) -> Self {
        Self::of_status(&status)
    }
}

pub(super) async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, EtcdFailure>>,
) -> Result<T, EtcdFailure> {
    let seconds = patience.as_secs_f32();
    (tokio::time::timeout(patience, work).await)
        .unwrap_or_else(|_| Err(EtcdFailure::broken(format!("no answer within {seconds} s"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_etcd_has_finished_with_is_a_refusal() {
        #[rustfmt::skip]
        let cases = [
            (Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded", FailureKind::Refused),
            (Code::NotFound, "etcdserver: requested lease not found", FailureKind::Refused),
            (Code::PermissionDenied, "etcdserver: permission denied", FailureKind::Refused),
            (Code::Unknown, "auth: revision in header is old", FailureKind::Token),
            (Code::Unavailable, "etcdserver: request timed out", FailureKind::Broken),
            (Code::Unavailable, "etcdserver: leader changed", FailureKind::Broken),
            (Code::Unknown, "context deadline exceeded", FailureKind::Broken),
            (Code::ResourceExhausted, "h2 protocol error: http2 error", FailureKind::Broken),
            (Code::PermissionDenied, "a proxy's own words", FailureKind::Broken),
        ];
        for (code, message, kind) in cases {
            let failure = EtcdFailure::of_status(&Status::new(code, message));
            assert_eq!(failure.kind, kind, "{message}");
        }
    }
}
