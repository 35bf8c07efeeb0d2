//! The one connection of a session, and the token that its calls carry.
//!
//! A login costs etcd a bcrypt, so the token outlives the session and is replaced only when etcd
//! rejects it. A connection that ends is not made again, so that the session learns of the gap.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::{BoxError, ServiceExt, service_fn};

use super::client::{Credentials, EtcdClient, Token};
use super::failure::{CLOSED, EtcdFailure, FailureKind, within};
use super::messages::{AuthenticateRequest, RangeRequest};
use crate::config::cluster::Settings;

/// How long a member may take to connect, or to answer a call.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// etcd works on all logins at once, and finishes those that are given up. So when many nodes log in
/// together, each has to wait for nearly all.
const LOGIN_PATIENCE: Duration = Duration::from_secs(120);
/// The silence after which a member is pinged. By default etcd hangs up on pings within 5 seconds.
const PING_INTERVAL: Duration = Duration::from_secs(6);
/// A member that is busy with logins is slow to answer even a ping.
const PING_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct EtcdConnection {
    pub(super) client: EtcdClient,
    /// It sends no token.
    anonymous: EtcdClient,
    settings: Settings,
    credentials: Credentials,
    /// Held during a login.
    turn: tokio::sync::Mutex<()>,
    has_fruitless_login: AtomicBool,
}

impl EtcdConnection {
    pub(super) async fn open(
        url: String,
        settings: Settings,
        credentials: Credentials,
    ) -> Result<Self, EtcdFailure> {
        within(PATIENCE, async {
            let channel = connect(url, settings.clone()).await?;
            let connection = Self {
                client: EtcdClient::new(channel.clone(), credentials.clone()),
                anonymous: EtcdClient::new(channel, Credentials::default()),
                settings,
                credentials,
                turn: Default::default(),
                has_fruitless_login: AtomicBool::new(false),
            };
            // Only a member that is known to answer gets the patience of a login.
            if connection.has_user() {
                probe(&connection.anonymous).await?;
            }
            Ok(connection)
        })
        .await
    }

    fn has_user(&self) -> bool {
        !self.settings.etcd_user.is_empty()
    }

    /// Logs in, unless there is a token that the member answers to.
    pub(super) async fn get_token(&self) -> Result<(), EtcdFailure> {
        let token = self.credentials.token();
        let is_usable = match token {
            None => !self.has_user(),
            Some(_) => self.answers_to_token().await?,
        };
        match is_usable {
            true => Ok(()),
            false => self.replace_token(token).await,
        }
    }

    /// A simple token names an index in etcd's log, and a call with it waits until the member has come
    /// that far. After a restore that may be never, so that later calls without it get ahead.
    async fn answers_to_token(&self) -> Result<bool, EtcdFailure> {
        let overtake = async {
            for _ in 0..3 {
                tokio::time::sleep(PATIENCE / 6).await;
                within(PATIENCE, probe(&self.anonymous)).await?;
            }
            Ok(false)
        };
        tokio::select! {
            biased;
            outcome = probe(&self.client) => outcome.map(|()| true),
            outcome = overtake => outcome,
        }
    }

    /// Makes a call, and once more after a login if etcd rejects the token.
    pub(super) async fn call<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, EtcdFailure>
    where
        F: Future<Output = Result<T, EtcdFailure>>,
    {
        let token = self.credentials.token();
        match within(PATIENCE, attempt()).await {
            Err(failure) if failure.kind == FailureKind::Token && self.has_user() => {}
            outcome => return outcome,
        }
        self.replace_token(token).await?;
        let outcome = within(PATIENCE, attempt()).await;
        if outcome.as_ref().err().is_none_or(EtcdFailure::is_refusal) {
            self.forget_login();
        }
        outcome
    }

    /// Whether a login has begun that has not led to any work.
    pub(super) fn has_fruitless_login(&self) -> bool {
        self.has_fruitless_login.load(Relaxed)
    }

    pub(super) fn forget_login(&self) {
        self.has_fruitless_login.store(false, Relaxed);
    }

    async fn replace_token(&self, rejected: Option<Token>) -> Result<(), EtcdFailure> {
        let _turn = self.turn.lock().await;
        if self.credentials.token() != rejected {
            return Ok(());
        }
        self.has_fruitless_login.store(true, Relaxed);
        let token = match within(LOGIN_PATIENCE, self.log_in()).await {
            Ok(token) => Some(token),
            // An etcd that has lost its data has lost its users too.
            Err(failure) if failure.kind == FailureKind::NoUsers => None,
            Err(EtcdFailure { cause, .. }) => {
                return Err(EtcdFailure::broken(format!("cannot log in: {cause}")));
            }
        };
        self.credentials.set_token(token);
        Ok(())
    }

    async fn log_in(&self) -> Result<Token, EtcdFailure> {
        let request = AuthenticateRequest {
            name: self.settings.etcd_user.clone(),
            password: self.settings.etcd_password.clone(),
        };
        let mut token = Token::try_from(self.anonymous.call(request).await?.token)
            .map_err(|_| EtcdFailure::broken("the token is malformed"))?;
        token.set_sensitive(true);
        Ok(token)
    }
}

/// A read that the member answers or refuses by itself.
async fn probe(client: &EtcdClient) -> Result<(), EtcdFailure> {
    let local = RangeRequest {
        key: "/tessera/".into(),
        serializable: true,
        count_only: true,
        ..RangeRequest::default()
    };
    match client.call(local).await {
        Err(failure) if failure.kind == FailureKind::Broken => Err(failure),
        _ => Ok(()),
    }
}

async fn connect(url: String, settings: Settings) -> Result<Channel, EtcdFailure> {
    let mut endpoint = Endpoint::from_shared(url)
        .map_err(|_| EtcdFailure::broken("the URL is malformed"))?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_PATIENCE);
    // They are read each time, since certificates are renewed.
    let tls = (tokio::task::spawn_blocking(move || read_certificates(&settings)).await)
        .map_err(|error| EtcdFailure::of_transport(&error))?;
    if let Some(tls) = tls.map_err(EtcdFailure::broken)? {
        endpoint = (endpoint.tls_config(tls)).map_err(|error| EtcdFailure::of_transport(&error))?;
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A name's addresses share this time.
    tcp.set_connect_timeout(Some(PATIENCE));
    let mut unused = Some(tcp);
    let once = service_fn(move |uri: Uri| {
        let tcp = unused.take();
        async move {
            let tcp = tcp.ok_or_else(|| io::Error::other(CLOSED))?;
            Ok::<_, BoxError>(tcp.oneshot(uri).await?)
        }
    });
    (endpoint.connect_with_connector(once).await).map_err(|error| EtcdFailure::of_transport(&error))
}

pub(super) fn read_certificates(settings: &Settings) -> Result<Option<ClientTlsConfig>, String> {
    if settings.etcd_ca_cert_file.is_empty() {
        return Ok(None);
    }
    let read = |path: &String| std::fs::read(path).map_err(|error| format!("{path:?}: {error}"));
    let authority = Certificate::from_pem(read(&settings.etcd_ca_cert_file)?);
    let mut tls = ClientTlsConfig::new().ca_certificate(authority);
    if !settings.etcd_cert_file.is_empty() {
        let cert = read(&settings.etcd_cert_file)?;
        tls = tls.identity(Identity::from_pem(cert, read(&settings.etcd_key_file)?));
    }
    Ok(Some(tls))
}
