"""TLS, as clients built on OpenSSL see it, with certificates that `openssl` makes."""

import os
import shutil
import socket
import ssl
import subprocess
from contextlib import closing

import pytest
import redis
from conftest import PATIENCE, eventually, free_port

EC = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
RSA = "-newkey rsa:2048"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A folder with NAME.crt and NAME.key for each kind of certificate."""
    folder = tmp_path_factory.mktemp("pki")

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    def make(name, key, issuer=None, extensions="", days=2, subject=None, digest=""):
        request = f"req -nodes {key} -keyout {name}.key -subj /O=Test/CN={subject or name}"
        if not issuer:
            return openssl(f"{request} -x509 -days {days} -out {name}.crt")
        openssl(f"{request} -out {name}.csr")
        # Without extensions, OpenSSL before 3.2 makes a certificate of version 1.
        (folder / "extensions").write_text(extensions)
        openssl(
            f"x509 -req -in {name}.csr -CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial "
            f"{digest} -days {days} -out {name}.crt {'-extfile extensions' if extensions else ''}"
        )

    usage = "keyUsage=digitalSignature,keyEncipherment\nnsCertType="
    make("ca", RSA)
    make("bare", RSA, "ca")
    make("server", RSA, "ca", usage + "server")
    make("client", EC, "ca", usage + "client")
    make("middle", EC, "ca", "basicConstraints=critical,CA:TRUE")
    make("chained", EC, "middle", "extendedKeyUsage=serverAuth,clientAuth")
    make("ed25519", "-newkey ed25519", "ca", "subjectAltName=DNS:elsewhere")
    make("self-signed", EC)
    make("expired", EC, "ca", days=-1)
    make("server-only", EC, "ca", "extendedKeyUsage=serverAuth")
    make("namesake-ca", RSA, subject="ca")
    make("forged", EC, "namesake-ca")
    make("forged-v3", EC, "namesake-ca", usage + "client")
    make("from-a-leaf", EC, "client")
    make("no-signing", EC, "ca", "keyUsage=keyEncipherment")
    make("limited", EC, "ca", "basicConstraints=CA:TRUE\nkeyUsage=digitalSignature")
    make("from-limited", EC, "limited", usage + "client")
    make("lapsed", EC, "ca", "basicConstraints=CA:TRUE", days=-1)
    make("from-lapsed", EC, "lapsed", usage + "client")
    make("sha512", EC, "middle", usage + "client,server", digest="-sha512")
    make("p521", "-newkey ec -pkeyopt ec_paramgen_curve:P-521", "ca")
    make("uris", EC, "ca", "subjectAltName=URI:spiffe://a/none,DNS:x,URI:spiffe://a/app")
    make("chained-v1", EC, "middle")
    make("v1-from-limited", EC, "limited")
    make("v1-from-lapsed", EC, "lapsed")
    make("last-ca", EC, "ca", "basicConstraints=CA:TRUE,pathlen:0")
    make("too-deep-ca", EC, "last-ca", "basicConstraints=CA:TRUE")
    make("too-deep", EC, "too-deep-ca")
    links = {
        **dict.fromkeys(["chained", "chained-v1", "sha512"], "middle"),
        **dict.fromkeys(["from-limited", "v1-from-limited"], "limited"),
        **dict.fromkeys(["from-lapsed", "v1-from-lapsed"], "lapsed"),
        "from-a-leaf": "client",
        "too-deep-ca": "last-ca",
        "too-deep": "too-deep-ca",
    }
    for name, issuer in links.items():
        with (folder / f"{name}.crt").open("a") as chain:
            chain.write((folder / f"{issuer}.crt").read_text())
    for name, source in [("pkcs1", "bare"), ("sec1", "chained")]:
        openssl(f"pkey -in {source}.key -traditional -out {name}.key")
        shutil.copy(folder / f"{source}.crt", folder / f"{name}.crt")
    openssl("ec -in chained.key -no_public -out no-public-sec1.key")
    openssl("pkcs8 -topk8 -nocrypt -in no-public-sec1.key -out no-public.key")
    for name in ["no-public", "no-public-sec1"]:
        shutil.copy(folder / "chained.crt", folder / f"{name}.crt")
    openssl("pkey -in server.key -aes128 -passout pass:word -out encrypted.key")
    (folder / "authorities").mkdir()
    shutil.copy(folder / "ca.crt", folder / "authorities")
    openssl("rehash authorities")
    return folder


class Server:
    """`admin` is a plain connection."""

    def __init__(self, pki, port):
        self.pki, self.admin = pki, redis.Redis("127.0.0.1", port)
        self.port = int(self.admin.config_get("tls-port")["tls-port"])

    def set(self, **settings):
        pairs = [(f"tls-{name.replace('_', '-')}", str(value)) for name, value in settings.items()]
        self.admin.config_set(*(word for pair in pairs for word in pair))

    def use(self, name):
        self.set(cert_file=self.pki / f"{name}.crt", key_file=self.pki / f"{name}.key")

    def context(self, name="client", version=None, authority="ca"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(self.pki / f"{authority}.crt")
        if name:
            context.load_cert_chain(self.pki / f"{name}.crt", self.pki / f"{name}.key")
        if version:
            context.minimum_version = context.maximum_version = version
        return context

    def raw(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def connect(self, context=None, **options):
        stream = (context or self.context()).wrap_socket(self.raw(), **options)
        try:
            stream.sendall(b"PING\r\n")
            if stream.recv(100) != b"+PONG\r\n":
                raise ConnectionError
        except OSError:
            stream.close()
            raise
        return stream

    def accepts(self, *arguments, **options):
        try:
            self.connect(self.context(*arguments, **options)).close()
        except (ssl.SSLError, ConnectionError):
            return False
        return True


def files(pki, certificate="server.crt", key="server.key"):
    return [
        *("--tls-cert-file", pki / certificate, "--tls-key-file", pki / key),
        *("--tls-ca-cert-file", pki / "ca.crt"),
    ]


@pytest.fixture(params=["io_uring", "mio"])
def server(request, start_server, pki):
    flags = ["--io-driver", request.param, "--tls-port", str(free_port()), *files(pki)]
    return Server(pki, start_server(*flags))


VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def test_stock_clients(server, pki, tools):
    command = [tools / "redis/bin/redis-cli", "--tls", "-p", str(server.port)]
    command += ["--cacert", pki / "ca.crt", "--cert", pki / "bare.crt", "--key", pki / "bare.key"]
    assert subprocess.check_output([*command, "SET", "a", "1"], timeout=PATIENCE) == b"OK\n"
    client = redis.Redis(
        "127.0.0.1",
        server.port,
        ssl=True,
        ssl_check_hostname=False,
        ssl_ca_certs=str(pki / "ca.crt"),
        ssl_certfile=str(pki / "client.crt"),
        ssl_keyfile=str(pki / "client.key"),
    )
    pipeline = client.pipeline(transaction=False)
    for _ in range(3000):
        pipeline.incr("a")
    assert pipeline.execute() == list(range(2, 3002))
    value = os.urandom(3_000_000)
    client.set("large", value)
    assert client.get("large") == value
    with closing(client.pubsub()) as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=PATIENCE)["type"] == "subscribe"
        server.admin.publish("news", "hello")
        assert subscriber.get_message(timeout=PATIENCE)["data"] == b"hello"


def test_connections_move_between_cores_in_the_middle_of_a_request(server):
    streams = [server.connect(server.context(version=version)) for version in VERSIONS]
    value = os.urandom(100_000)
    request = b"*2\r\n$4\r\nECHO\r\n$100000\r\n" + value + b"\r\n"
    for cut in range(1, len(request), 2500):
        for piece, cores in [(request[:cut], 1), (request[cut:], 2)]:
            server.admin.config_set("active-cores", cores)
            for stream in streams:
                stream.sendall(piece)
        for stream in streams:
            with stream.makefile("rb") as replies:
                assert replies.read(100_011) == b"$100000\r\n" + value + b"\r\n"
    assert server.admin.info("stats")["tessera_moved_connections"] > 20
    for stream in streams:
        stream.close()


def test_every_usual_certificate_works_on_both_sides(server, pki):
    usual = "bare pkcs1 chained chained-v1 sec1 ed25519 p521 sha512 no-public no-public-sec1"
    for name in usual.split():
        server.use(name)
        assert all(server.accepts(name, version) for version in VERSIONS), name
    server.use("self-signed")
    server.set(ca_cert_file=pki / "self-signed.crt")
    assert server.accepts("self-signed", authority="self-signed")
    assert not server.accepts("client", authority="self-signed")
    server.set(ca_cert_dir=pki / "authorities")
    assert server.accepts("client", authority="self-signed")


def test_client_certificates_are_checked(server, pki, tmp_path):
    # A certificate that is no authority cannot vouch for others, even from this file.
    bundle = tmp_path / "bundle.crt"
    bundle.write_text((pki / "ca.crt").read_text() + (pki / "client.crt").read_text())
    server.set(ca_cert_file=bundle)
    for name in [
        None,
        "self-signed",
        "expired",
        "server-only",
        "forged",
        "forged-v3",
        "from-a-leaf",
        "server",
        "no-signing",
        "from-limited",
        "from-lapsed",
        "v1-from-limited",
        "v1-from-lapsed",
        "too-deep",
    ]:
        assert not any(server.accepts(name, version) for version in VERSIONS), name
    server.set(auth_clients="optional")
    assert server.accepts(None) and server.accepts("client") and not server.accepts("forged")
    server.set(auth_clients="no", ca_cert_file="")
    assert server.accepts(None) and server.accepts("forged")


def test_a_certificate_can_name_the_user(server):
    def who(name):
        with server.connect(server.context(name)) as stream:
            stream.sendall(b"ACL WHOAMI\r\n")
            return stream.recv(100).split()[1]

    server.admin.execute_command("ACL SETUSER client on >secret +@all")
    server.admin.execute_command("ACL SETUSER bare off nopass +@all")
    assert who("client") == b"default"
    server.set(auth_clients_user="CN")
    assert [who(name) for name in ["client", "bare", "chained"]] == [b"client", *[b"default"] * 2]
    denials = [(entry["reason"], entry["username"]) for entry in server.admin.acl_log()]
    assert denials == [("tls-cert", "chained"), ("tls-cert", "bare")]
    assert server.admin.info("stats")["acl_access_denied_tls_cert"] == 2
    server.admin.execute_command("ACL SETUSER spiffe://a/app on +@all")
    server.set(auth_clients_user="URI")
    assert [who(name) for name in ["uris", "client"]] == [b"spiffe://a/app", b"default"]


@pytest.mark.parametrize(
    "encryption",
    [
        "pkey -aes256",
        "pkey -des3",
        "pkey -traditional -aes128",
        "pkey -traditional -des3",
        "pkcs8 -topk8 -v2 aes128 -v2prf hmacWithSHA1",
        "pkcs8 -topk8 -v1 PBE-SHA1-3DES",
    ],
)
def test_encrypted_keys(start_server, pki, tmp_path, encryption):
    for name in ["bare", "chained"]:
        command = ["openssl", *encryption.split(), "-in", pki / f"{name}.key"]
        subprocess.run([*command, "-passout", "pass:a b", "-out", tmp_path / name], check=True)
    flags = ["--tls-port", str(free_port()), *files(pki, "bare.crt", tmp_path / "bare")]
    server = Server(pki, start_server(*flags, "--tls-key-file-pass", "a b"))
    assert server.accepts()
    other = {"client_cert_file": pki / "chained.crt", "client_key_file": tmp_path / "chained"}
    for bad in [{"key_file_pass": "wrong"}, other]:
        with pytest.raises(redis.ResponseError, match="Unable to update TLS configuration"):
            server.set(**bad)
    server.set(**other, client_key_file_pass="a b")


def test_reloading(server, pki, tmp_path):
    def subject():
        with server.connect() as stream:
            return stream.getpeercert()["subject"][1][0][1]

    def install(name):
        for kind in ["crt", "key"]:
            shutil.copy(pki / f"{name}.{kind}", tmp_path / f"live.{kind}")

    with server.connect() as early:
        install("bare")
        server.set(cert_file=tmp_path / "live.crt", key_file=tmp_path / "live.key")
        install("chained")
        assert subject() == "bare"
        server.set(cert_file=tmp_path / "live.crt")
        assert subject() == "chained"
        server.set(auto_reload_interval=1)
        for name in ["bare", "chained"]:
            install(name)
            eventually(lambda name=name: subject() == name)
        os.mkfifo(tmp_path / "pipe")
        for bad in [
            {"cert_file": pki / "server.crt"},
            {"cert_file": tmp_path / "pipe"},
            {"key_file": pki / "ca.crt"},
            {"ca_cert_file": ""},
            {"ca_cert_file": "", "ca_cert_dir": tmp_path},
            {"client_cert_file": pki / "client.crt"},
            {"protocols": "TLSv1.1"},
            {"ciphers": "RC4"},
            {"ciphers": "DEFAULT@SECLEVEL=3"},
            {"ciphersuites": "none"},
        ]:
            with pytest.raises(redis.ResponseError, match="Unable to update TLS configuration"):
                server.set(**bad)
        server.set(ca_cert_dir=tmp_path)
        assert subject() == "chained"
        server.set(port=0)
        with pytest.raises(ConnectionRefusedError):
            server.raw()
        early.sendall(b"PING\r\n")
        assert early.recv(100) == b"+PONG\r\n"


def test_versions_and_ciphers(server):
    old, new = VERSIONS
    server.set(protocols="TLSv1.1 TLSv1.2", ciphers="EECDH+CHACHA20")
    assert not server.accepts(version=new)
    with server.connect() as stream:
        assert stream.cipher()[:2] == ("ECDHE-RSA-CHACHA20-POLY1305", "TLSv1.2")
    server.set(protocols="TLSv1.3", ciphersuites="TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384")
    assert not server.accepts(version=old)
    for prefers, bits in [("no", 256), ("yes", 128)]:
        server.set(prefer_server_ciphers=prefers)
        with server.connect() as stream:
            assert stream.cipher()[2] == bits


def test_sessions_resume_while_they_are_cached(server):
    def resumes(version):
        context = server.context(version=version)
        with (
            server.connect(context) as first,
            server.connect(context, session=first.session) as second,
        ):
            return second.session_reused

    assert all(map(resumes, VERSIONS))
    server.set(session_cache_timeout=0)
    assert not any(map(resumes, VERSIONS))
    server.set(session_cache_timeout=300, session_caching="no")
    assert not any(map(resumes, VERSIONS))


def test_stalled_and_plain_clients_are_closed(server):
    server.set(handshake_timeout=1)
    with server.connect() as idle:
        streams = [server.raw() for _ in range(3)]
        for stream, start in zip(streams, [b"", b"\x16\x03\x01\x02", b"SET a 1\r\n"]):
            stream.sendall(start)
        for stream in streams:
            with stream:
                assert b"OK" not in stream.makefile("rb").read()
        eventually(lambda: len(server.admin.client_list()) == 2)
        idle.sendall(b"EXISTS a\r\n")
        assert idle.recv(100) == b":0\r\n"


def test_a_slow_reader_gets_everything_and_a_clean_end(server):
    value = os.urandom(1_000_000)
    server.admin.set("large", value)
    with server.connect(suppress_ragged_eofs=False) as stream:
        stream.sendall(b"GET large\r\n" * 20)
        eventually(lambda: any(int(row["omem"]) > 0 for row in server.admin.client_list()))
        stream.sendall(b"QUIT\r\n")
        assert stream.makefile("rb").read() == b"$1000000\r\n%s\r\n" % value * 20 + b"+OK\r\n"
    with server.connect() as deserter:
        deserter.sendall(b"GET large\r\n" * 20)
    eventually(lambda: len(server.admin.client_list()) == 1)


@pytest.mark.parametrize(
    ("certificate", "key", "cause"),
    [
        ("missing.crt", "server.key", "No such file"),
        ("server.crt", "bare.key", "it is not the key of tls-cert-file"),
        ("server.crt", "encrypted.key", "it is encrypted, and tls-key-file-pass is not set"),
    ],
)
def test_bad_files_stop_the_start(pki, certificate, key, cause):
    command = [os.environ["TESSERA_SERVER"], "--port", "0", "--bind", "127.0.0.1"]
    command += ["--tls-port", str(free_port()), *files(pki, certificate, key)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 1 and cause in result.stderr
