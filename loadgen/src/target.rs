//! A server, and how a connection to it opens.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tessera_protocol::Frame;

use crate::address::{Address, Locator};
use crate::link::Link;
use crate::options::Options;
use crate::tls::Tls;

#[derive(Clone)]
pub(crate) struct Target {
    label: String,
    pub(crate) address: Address,
    tls: Option<Tls>,
    /// The whole AUTH command.
    auth: Option<Vec<Vec<u8>>>,
    resp3: bool,
    pub(crate) timeout: Duration,
}

impl Target {
    /// The targets that the options name, in their order.
    pub(crate) fn all(options: &Options) -> Result<Vec<Self>> {
        if options.target.is_empty() {
            let (host, port) = (options.host.clone(), options.port);
            let address =
                (options.socket.clone()).map_or(Address::Tcp { host, port }, Address::Unix);
            return Ok(vec![Self::new(options, Locator::bare(address))?]);
        }
        (options.target.iter().zip(1..))
            .map(|(text, number)| {
                (Locator::parse(text).and_then(|locator| Self::new(options, locator)))
                    .with_context(|| format!("--target number {number}"))
            })
            .collect()
    }

    fn new(options: &Options, locator: Locator) -> Result<Self> {
        let bytes = |option: &Option<String>| option.clone().map(String::into_bytes);
        let (user, password) = match locator.password {
            Some(password) => (locator.user, Some(password)),
            None => (bytes(&options.user), bytes(&options.password)),
        };
        ensure!(
            user.is_none() || password.is_some(),
            "--user needs a --password"
        );
        let auth = password.map(|password| [Some(b"AUTH".to_vec()), user, Some(password)]);
        let implies_tls = options.cacert.is_some() || options.cert.is_some() || options.insecure;
        let is_tls = matches!(locator.address, Address::Tcp { .. })
            && (options.tls || locator.tls.unwrap_or(implies_tls));
        Ok(Self {
            label: (locator.label).unwrap_or_else(|| locator.address.to_string()),
            address: locator.address,
            tls: is_tls.then(|| Tls::new(options)).transpose()?,
            auth: auth.map(|words| words.into_iter().flatten().collect()),
            resp3: options.resp == 3,
            timeout: options.timeout,
        })
    }

    /// Another node of the same cluster.
    pub(crate) fn at(&self, address: Address) -> Self {
        Self {
            label: address.to_string(),
            address,
            ..self.clone()
        }
    }

    /// Connects, greets the server, and runs `commands`, none of which may fail.
    pub(crate) fn open(&self, commands: &[String]) -> Result<Link> {
        let socket = self
            .address
            .connect(self.timeout)
            .context("cannot connect")?;
        let tls = (self.tls.as_ref()).map(|tls| tls.connection(self.address.host()));
        let mut link = Link::new(socket, tls.transpose()?)?;
        if let Some(auth) = &self.auth {
            link.call(auth, self.timeout).map_err(|error| {
                // A server that does not know AUTH quotes its arguments.
                let text = error.to_string();
                let unquoted = text.split(['\\', '`']).next().unwrap_or_default();
                anyhow!("AUTH failed: {}", unquoted.trim_end())
            })?;
        }
        self.call(&mut link, if self.resp3 { "HELLO 3" } else { "PING" })?;
        for command in commands {
            self.call(&mut link, command)?;
        }
        Ok(link)
    }

    pub(crate) fn call(&self, link: &mut Link, command: &str) -> Result<Frame> {
        link.call(&command.split(' ').collect::<Vec<_>>(), self.timeout)
            .with_context(|| format!("{command} failed"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.label.fmt(out)
    }
}
