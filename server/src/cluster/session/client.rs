//! Makes gRPC calls over one connection.

use std::sync::Arc;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use super::failure::EtcdFailure;
use super::messages::Rpc;

/// The largest answer that is read. A record takes about 250 bytes, and 6 more for each range.
const MAX_MESSAGE: usize = 256 << 20;

pub(super) type Token = AsciiMetadataValue;

/// What outlives a session. Clones share it.
#[derive(Clone, Default)]
pub(in crate::cluster) struct Credentials(Arc<Mutex<Option<Token>>>);

impl Credentials {
    pub(super) fn token(&self) -> Option<Token> {
        self.0.lock().clone()
    }

    pub(super) fn set_token(&self, token: Option<Token>) {
        *self.0.lock() = token;
    }
}

pub(super) struct EtcdClient {
    grpc: Grpc<Channel>,
    credentials: Credentials,
}

/// A call that goes on in both directions until this is dropped.
pub(super) struct RpcStream<R: Rpc> {
    requests: UnboundedSender<R>,
    pub(super) responses: Streaming<R::Response>,
}

impl<R: Rpc> RpcStream<R> {
    /// If the stream has ended, the next response tells why.
    pub(super) fn send(&self, request: R) {
        _ = self.requests.send(request);
    }
}

impl EtcdClient {
    pub(super) fn new(channel: Channel, credentials: Credentials) -> Self {
        let grpc = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE);
        Self { grpc, credentials }
    }

    pub(super) async fn call<R: Rpc>(&self, request: R) -> Result<R::Response, EtcdFailure> {
        let (mut grpc, path) = (self.ready().await?, PathAndQuery::from_static(R::PATH));
        let response = grpc.unary(self.with_metadata(request), path, ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    /// etcd answers a stream only once it has the first request.
    pub(super) async fn open<R: Rpc>(&self, first: R) -> Result<RpcStream<R>, EtcdFailure> {
        let (mut grpc, path) = (self.ready().await?, PathAndQuery::from_static(R::PATH));
        let (requests, queue) = unbounded_channel();
        _ = requests.send(first);
        let request = self.with_metadata(UnboundedReceiverStream::new(queue));
        let response = grpc.streaming(request, path, ProstCodec::default());
        Ok(RpcStream {
            requests,
            responses: response.await?.into_inner(),
        })
    }

    async fn ready(&self) -> Result<Grpc<Channel>, EtcdFailure> {
        let mut grpc = self.grpc.clone();
        (grpc.ready().await).map_err(|error| EtcdFailure::of_transport(&error))?;
        Ok(grpc)
    }

    fn with_metadata<T>(&self, body: T) -> Request<T> {
        let mut request = Request::new(body);
        let metadata = request.metadata_mut();
        // A member that is cut off from the others ends its watches only for clients that ask for this.
        metadata.insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(token) = self.credentials.token() {
            metadata.insert("token", token);
        }
        request
    }
}
