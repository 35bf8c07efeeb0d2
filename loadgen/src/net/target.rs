//! A server, and how a connection to it opens.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tessera_protocol::Frame;

use crate::net::address::{Address, Locator, connect_again};
use crate::net::link::{Link, unquoted};
use crate::net::reply::excerpt;
use crate::net::tls::Tls;
use crate::options::{Access, Settings};

#[derive(Clone)]
pub(crate) struct Target {
    label: String,
    pub(crate) address: Address,
    tls: Option<Tls>,
    /// The whole AUTH command.
    auth: Option<Vec<Vec<u8>>>,
    resp3: bool,
    pub(crate) db: u32,
    pub(crate) timeout: Duration,
}

impl Target {
    /// The targets that the options name, in their order.
    pub(crate) fn all(options: &Access, settings: &Settings) -> Result<Vec<Self>> {
        if options.target.is_empty() {
            let (host, port) = (options.host.clone(), options.port);
            let address =
                (options.socket.clone()).map_or(Address::Tcp { host, port }, Address::Unix);
            return Ok(vec![Self::new(options, settings, Locator::bare(address))?]);
        }
        let mut all: Vec<Self> = (options.target.iter().zip(1..))
            .map(|(text, number)| {
                (Locator::parse(text).and_then(|locator| Self::new(options, settings, locator)))
                    .with_context(|| format!("--target number {number}"))
            })
            .collect::<Result<_>>()?;
        // Results are told apart by their labels.
        for at in 1..all.len() {
            while all[..at].iter().any(|other| other.label == all[at].label) {
                all[at].label += &format!(" ({})", at + 1);
            }
        }
        Ok(all)
    }

    fn new(options: &Access, settings: &Settings, locator: Locator) -> Result<Self> {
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
            resp3: settings.resp == 3,
            db: locator.db.unwrap_or(settings.db),
            timeout: settings.timeout,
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
            link.call(auth, self.timeout)
                .map_err(|error| anyhow!("AUTH failed: {}", unquoted(&error.to_string())))?;
        }
        let ping = (!self.resp3).then(|| "PING".into());
        for command in ping
            .into_iter()
            .chain(self.modes())
            .chain(commands.iter().cloned())
        {
            self.call(&mut link, &command)?;
        }
        Ok(link)
    }

    /// The commands that choose the protocol and the database.
    fn modes(&self) -> impl Iterator<Item = String> {
        let select = (self.db > 0).then(|| format!("SELECT {}", self.db));
        (self.resp3.then(|| "HELLO 3".into()).into_iter()).chain(select)
    }

    /// A link to take the place of `old`. This does not wait for the server.
    pub(crate) fn reopen(&self, old: &Link) -> Result<Link> {
        let socket = connect_again(&old.peer, self.timeout).context("cannot connect")?;
        let tls = (self.tls.as_ref()).map(|tls| tls.connection(self.address.host()));
        let words = |command: String| command.split(' ').map(Vec::from).collect();
        let modes = self.modes().map(words);
        let greeting: Vec<_> = self.auth.clone().into_iter().chain(modes).collect();
        Ok(Link::unready(
            socket,
            old.peer.clone(),
            tls.transpose()?,
            &greeting,
        ))
    }

    /// The server's name and version, if it tells them.
    pub(crate) fn version(&self, link: &mut Link) -> Option<String> {
        let (Frame::Bulk(info) | Frame::Verbatim(info)) = self.call(link, "INFO server").ok()?
        else {
            return None;
        };
        // The others also give the version of Redis that they stand in for.
        ["Tessera", "Valkey", "Dragonfly", "Garnet", "Redis"]
            .iter()
            .find_map(|name| {
                let field = format!("{}_version:", name.to_ascii_lowercase());
                let mut lines = info.split(|byte| *byte == b'\n');
                let version = lines.find_map(|line| line.strip_prefix(field.as_bytes()))?;
                Some(format!("{name} {}", excerpt(version.trim_ascii())))
            })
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
