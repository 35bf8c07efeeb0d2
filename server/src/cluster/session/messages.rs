//! The part of etcd's gRPC API that nodes use: its calls, and the fields that they set or read.
//!
//! The names and numbers are those of etcd's `rpc.proto` and `kv.proto`. They are declared here
//! because etcd's client crates generate them with `protoc`, which a build must not need.

use prost::Message;

/// A request, with the call that takes it.
pub(super) trait Rpc: Message + 'static {
    const PATH: &'static str;
    type Response: Message + Default + 'static;
}

macro_rules! calls {
    ($($path:literal: $request:ty => $response:ty,)*) => {$(
        impl Rpc for $request {
            const PATH: &'static str = concat!("/etcdserverpb.", $path);
            type Response = $response;
        }
    )*};
}

calls! {
    "KV/Range": RangeRequest => RangeResponse,
    "KV/Txn": TxnRequest => TxnResponse,
    "Watch/Watch": WatchRequest => WatchResponse,
    "Lease/LeaseGrant": LeaseGrantRequest => LeaseResponse,
    "Lease/LeaseKeepAlive": LeaseKeepAliveRequest => LeaseResponse,
    "Lease/LeaseTimeToLive": LeaseTimeToLiveRequest => LeaseResponse,
    "Auth/Authenticate": AuthenticateRequest => AuthenticateResponse,
}

#[derive(Message)]
pub(super) struct ResponseHeader {
    #[prost(int64, tag = 3)]
    pub(super) revision: i64,
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(bytes, tag = 1)]
    pub(super) key: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub(super) mod_revision: i64,
    #[prost(bytes, tag = 5)]
    pub(super) value: Vec<u8>,
    #[prost(int64, tag = 6)]
    pub(super) lease: i64,
}

#[derive(Message)]
pub(super) struct RangeRequest {
    #[prost(string, tag = 1)]
    pub(super) key: String,
    /// The first key that is left out. If it is empty, only `key` is read.
    #[prost(string, tag = 2)]
    pub(super) range_end: String,
    /// The member answers by itself, and may be out of date.
    #[prost(bool, tag = 7)]
    pub(super) serializable: bool,
    #[prost(bool, tag = 8)]
    pub(super) keys_only: bool,
    #[prost(bool, tag = 9)]
    pub(super) count_only: bool,
}

#[derive(Message)]
pub(super) struct RangeResponse {
    #[prost(message, tag = 1)]
    pub(super) header: Option<ResponseHeader>,
    #[prost(message, repeated, tag = 2)]
    pub(super) kvs: Vec<KeyValue>,
}

/// Holds if the target is equal to the value.
#[derive(Message)]
pub(super) struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(string, tag = 3)]
    key: String,
    /// One case of a `oneof`, so a zero is sent too.
    #[prost(int64, optional, tag = 6)]
    mod_revision: Option<i64>,
}

impl Compare {
    pub(super) fn last_changed_at(key: String, revision: i64) -> Self {
        const MOD: i32 = 2;
        Self {
            target: MOD,
            key,
            mod_revision: Some(revision),
        }
    }
}

#[derive(Message)]
pub(super) struct PutRequest {
    #[prost(string, tag = 1)]
    pub(super) key: String,
    #[prost(string, tag = 2)]
    pub(super) value: String,
    #[prost(int64, tag = 3)]
    pub(super) lease: i64,
}

#[derive(Message)]
pub(super) struct RequestOp {
    #[prost(message, required, tag = 2)]
    pub(super) request_put: PutRequest,
}

#[derive(Message)]
pub(super) struct TxnRequest {
    #[prost(message, repeated, tag = 1)]
    pub(super) compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub(super) success: Vec<RequestOp>,
}

#[derive(Message)]
pub(super) struct TxnResponse {
    #[prost(message, tag = 1)]
    pub(super) header: Option<ResponseHeader>,
    #[prost(bool, tag = 2)]
    pub(super) succeeded: bool,
}

#[derive(Message)]
pub(super) struct WatchCreateRequest {
    #[prost(string, tag = 1)]
    pub(super) key: String,
    #[prost(string, tag = 2)]
    pub(super) range_end: String,
    #[prost(int64, tag = 3)]
    pub(super) start_revision: i64,
}

#[derive(Message)]
pub(super) struct WatchRequest {
    #[prost(message, required, tag = 1)]
    pub(super) create_request: WatchCreateRequest,
}

#[derive(Message)]
pub(super) struct WatchEvent {
    /// The enum `type`, whose values are 0 for a put and 1 for a deletion.
    #[prost(bool, tag = 1)]
    pub(super) is_deletion: bool,
    #[prost(message, tag = 2)]
    pub(super) kv: Option<KeyValue>,
}

#[derive(Message)]
pub(super) struct WatchResponse {
    #[prost(bool, tag = 3)]
    pub(super) created: bool,
    #[prost(bool, tag = 4)]
    pub(super) canceled: bool,
    #[prost(int64, tag = 5)]
    pub(super) compact_revision: i64,
    #[prost(string, tag = 6)]
    pub(super) cancel_reason: String,
    #[prost(message, repeated, tag = 11)]
    pub(super) events: Vec<WatchEvent>,
}

#[derive(Message)]
pub(super) struct LeaseGrantRequest {
    #[prost(int64, tag = 1)]
    pub(super) ttl: i64,
}

#[derive(Message)]
pub(super) struct LeaseKeepAliveRequest {
    #[prost(int64, tag = 1)]
    pub(super) id: i64,
}

#[derive(Message)]
pub(super) struct LeaseTimeToLiveRequest {
    #[prost(int64, tag = 1)]
    pub(super) id: i64,
    #[prost(bool, tag = 2)]
    pub(super) keys: bool,
}

/// The three answers about a lease give these fields the same numbers.
#[derive(Message)]
pub(super) struct LeaseResponse {
    #[prost(int64, tag = 2)]
    pub(super) id: i64,
    /// In seconds, and not above zero for a lease that has lapsed.
    #[prost(int64, tag = 3)]
    pub(super) ttl: i64,
    /// Only `LeaseTimeToLive` gives them.
    #[prost(bytes, repeated, tag = 5)]
    pub(super) keys: Vec<Vec<u8>>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct AuthenticateRequest {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(string, tag = 2)]
    pub(super) password: String,
}

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct AuthenticateResponse {
    #[prost(string, tag = 2)]
    pub(super) token: String,
}
