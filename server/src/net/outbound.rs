//! Connections to other servers. They block, so they are not for a core's thread to wait on long.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use socket2::{Domain, Socket, Type};

use super::listener::tune;
use crate::config::Config;

pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// `timeout` limits the connection to each of the host's addresses, and then each read and write,
/// which fail with `WouldBlock`. With TLS the handshake is finished, and the peer's certificate is
/// checked against the configured authorities but not against `host`.
pub(crate) fn connect(
    host: &str,
    port: u16,
    use_tls: bool,
    config: &Config,
    timeout: Duration,
) -> io::Result<Stream> {
    let mut reached = Err(ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        reached = reached.or_else(|_| reach(address, config, timeout));
    }
    let mut socket = reached?;
    if !use_tls {
        return Ok(Stream::Plain(socket));
    }
    let address = socket.peer_addr()?.ip();
    let name = ServerName::try_from(host.to_owned()).unwrap_or(address.into());
    let context = config.transport.tls.contexts()?.client.clone();
    let mut tls = ClientConnection::new(context, name).map_err(io::Error::other)?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket)?;
    }
    Ok(Stream::Tls(Box::new(StreamOwned::new(tls, socket))))
}

fn reach(address: SocketAddr, config: &Config, timeout: Duration) -> io::Result<TcpStream> {
    // To the kernel, zero is no limit.
    let timeout = timeout.max(Duration::from_millis(1));
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if let name @ [_, ..] = &config.transport.bind_source_addr[..] {
        let mut sources = (&*String::from_utf8_lossy(name), 0).to_socket_addrs()?;
        let source = (sources.find(|source| source.is_ipv4() == address.is_ipv4()))
            .ok_or_else(|| io::Error::other("bind-source-addr is not of the peer's IP version"))?;
        socket.bind(&source.into())?;
    }
    socket.connect_timeout(&address.into(), timeout)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    tune(&socket, config)?;
    Ok(socket.into())
}

impl Stream {
    /// For its addresses and timeouts, or for a clone through which another thread can shut it down.
    pub(crate) fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &stream.sock,
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.flush(),
            Self::Tls(stream) => stream.flush(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::process::Command;

    use rustls::ServerConnection;

    use super::*;
    use crate::net::tls;

    const PATIENCE: Duration = Duration::from_secs(30);

    /// A configuration that shows and trusts one new self-signed certificate.
    fn with_certificate(name: &str) -> Config {
        let file = std::env::temp_dir().join(format!("tessera-{}-{name}", std::process::id()));
        let request = "req -x509 -nodes -newkey ed25519 -subj /CN=elsewhere -keyout -";
        let made = Command::new("openssl").args(request.split(' ')).output();
        std::fs::write(&file, made.expect("this test needs openssl").stdout).unwrap();
        let mut config = Config::default();
        let settings = &mut config.transport;
        settings.tls_cert_file = file.as_os_str().as_encoded_bytes().to_vec();
        settings.tls_key_file = settings.tls_cert_file.clone();
        settings.tls_ca_cert_file = settings.tls_cert_file.clone();
        settings.tls_replication = true;
        settings.tls = tls::load(settings).unwrap();
        std::fs::remove_file(file).unwrap();
        config
    }

    fn listen() -> (TcpListener, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    #[test]
    fn tls_checks_the_chain_and_not_the_name() {
        let (config, stranger) = (with_certificate("own"), with_certificate("stranger"));
        let context = config.transport.tls.contexts().unwrap().server.clone();
        let (listener, port) = listen();
        std::thread::spawn(move || {
            for socket in listener.incoming().take(2) {
                let tls = ServerConnection::new(context.clone()).unwrap();
                let _ = StreamOwned::new(tls, socket.unwrap()).write_all(b"hello");
            }
        });
        let mut greeting = [0; 5];
        let mut stream = connect("127.0.0.1", port, true, &config, PATIENCE).unwrap();
        stream.read_exact(&mut greeting).unwrap();
        assert_eq!(&greeting, b"hello");
        let refused = connect("127.0.0.1", port, true, &stranger, PATIENCE).err();
        assert!(refused.unwrap().to_string().contains("UnknownIssuer"));
    }

    #[test]
    fn a_silent_peer_times_out() {
        let (mut config, (listener, port)) = (with_certificate("silent"), listen());
        config.transport.bind_source_addr = b"127.0.0.2".to_vec();
        let reach = |use_tls| {
            connect(
                "127.0.0.1",
                port,
                use_tls,
                &config,
                Duration::from_millis(50),
            )
        };
        let error = reach(false).unwrap().read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        assert_eq!(
            listener.accept().unwrap().1.ip(),
            std::net::Ipv4Addr::new(127, 0, 0, 2)
        );
        assert_eq!(reach(true).err().unwrap().kind(), ErrorKind::WouldBlock);
    }
}
