"""Whom the gateway and the programs inside trust at a secret's host, and requests that a program signs itself."""

import shutil
import sys

import pytest
import trustme
from clients import CURL
from support import SECRET, bare, need, ok, sh, write

FLAGS = "--secret", "KEY=api.example.com", "--host", "www.example.com"
SECRETS_HOST, PLAIN_HOST = "https://api.example.com/hello", "https://www.example.com/hello"
FETCH = """
import java.net.URI;
import java.net.http.*;

public class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", System.getenv("KEY")).build();
            try {
                var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding());
                System.out.println(response.statusCode());
            } catch (javax.net.ssl.SSLException error) {
                System.out.println("untrusted");
            }
        }
        System.exit(0);
    }
}
"""
S3 = """
import botocore.session, sys
client = botocore.session.get_session().create_client("s3", "eu-west-1", endpoint_url=sys.argv[1])
client.meta.events.register("before-sign", lambda request, **_: setattr(request, "url", sys.argv[1] + sys.argv[2]))
try: client.head_bucket(Bucket="B")
except Exception as error: print(error)
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)


@pytest.fixture
def unnamed(lab, monkeypatch):
    lab.distrust(monkeypatch)


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    ok(bare([need("javac"), write(folder / "Fetch.java", FETCH)]))
    return folder


@pytest.fixture
def fetch(world, classes):
    (world.project / "Fetch.class").write_bytes((classes / "Fetch.class").read_bytes())
    return lambda *args: [need("java"), "-XX:TieredStopAtLevel=1", *args[:-1], "Fetch", *args[-1]]


def store(path, certificate, kind="JKS", password="changeit"):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = "-keystore", path, "-storetype", kind, "-storepass", password, "-file", certificate
    ok(bare([need("keytool"), "-importcert", "-noprompt", *options]))
    return path


def keys(lab):
    return [
        {name.lower(): value for name, value in each["headers"].items()}["authorization"] for each in lab.seen("http")
    ]


@pytest.mark.parametrize("name", ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"])
def test_an_authority_that_one_variable_names_is_trusted(world, lab, unnamed, monkeypatch, name):
    command = [need("node"), "-e", f"fetch('{SECRETS_HOST}').then(r => r.text()).then(console.log)"]
    assert "certificate is not trusted" in ok(world.run(command, *FLAGS))
    spoilt = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    text = f"\ufeff# The company\n{lab.authority.read_text()}{spoilt}".replace("\n", "\r\n")
    monkeypatch.setenv(name, str(write(world.home / "company.pem", text)))
    assert ok(world.run(command, *FLAGS)) == "hello\n\n"


def test_npm_trusts_the_gateway_though_its_settings_name_a_file(world, lab, unnamed):
    write(world.home / ".npmrc", f"cafile={lab.authority}\n")
    write(world.project / ".npmrc", f"cafile={shutil.copy(lab.authority, world.project)}\n")
    ping = (
        need("npm"),
        "ping",
        "--registry",
        SECRETS_HOST.rpartition("/")[0],
        "--fetch-retries=0",
        "--no-update-notifier",
    )
    assert "E404" in world.run(ping, *FLAGS).stderr  # the server's own answer


def test_java_reaches_a_secrets_host_over_both_versions(world, tier, lab, fetch):
    lab.serve(world, need("node"), "lab_http2.js")
    urls = SECRETS_HOST, "https://near.example.com:9443/hello", PLAIN_HOST
    done = world.run(fetch(urls), *FLAGS, "--secret", "KEY=near.example.com:9443")
    assert ok(done).split() == ["200", "200", "untrusted"], "the last as outside, where Java reads no such variable"
    assert keys(lab) == [SECRET] * 2
    assert lab.seen("http")[1]["version"] == "2.0"


@pytest.mark.parametrize(
    ("name", "kind", "passed"),
    [
        pytest.param("JAVA_TOOL_OPTIONS", "JKS", False, marks=pytest.mark.long),
        ("JDK_JAVA_OPTIONS", "PKCS12", True),
        pytest.param("_JAVA_OPTIONS", "JKS", True, marks=pytest.mark.long),
    ],
)
def test_java_keeps_the_store_that_a_variable_names(world, lab, unnamed, fetch, monkeypatch, name, kind, passed):
    path = store(world.home / "my stores/company", lab.authority, kind, "my-password")
    option = "-Djavax.net.ssl.trustStore"
    monkeypatch.setenv(name, f'{option}="{path}" {option}Password=my-password {option}Type={kind}')
    command = fetch([SECRETS_HOST, PLAIN_HOST])
    assert ok(lab.bare(command)).split() == ["200", "200"]
    assert ok(world.run(command, *FLAGS, *["--env", name] * passed)).split() == ["200", "200"]


def test_java_keeps_a_store_on_its_command_line(world, lab, fetch):
    path = store(world.project / "company.jks", lab.authority)
    assert ok(world.run(fetch(f"-Djavax.net.ssl.trustStore={path}", [PLAIN_HOST]), *FLAGS)) == "200\n"


def test_a_jdks_own_store_counts_unless_a_sandbox_could_write_it(world, lab, unnamed, fetch, monkeypatch):
    for folder, expected in (world.home, ["200", "200"]), (world.project, ["502", "untrusted"]):
        store(folder / "jdk/lib/security/cacerts", lab.authority)
        monkeypatch.setenv("JAVA_HOME", str(folder / "jdk"))
        assert ok(world.run(fetch([SECRETS_HOST, PLAIN_HOST]), *FLAGS)).split() == expected


@pytest.mark.parametrize(
    "content",
    [b"", b"text", b"\xfe\xed\xfe\xed\0\0\0\2\xff\xff\xff\xff\0\0\0\1", trustme.CA().cert_pem.bytes()],
    ids=range(4),
)
def test_a_spoilt_store_stops_no_run(world, lab, monkeypatch, content):
    (path := world.home / "store").write_bytes(content)
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-Djavax.net.ssl.trustStore={path} 'open")
    assert ok(world.run([*CURL, SECRETS_HOST], *FLAGS)) == "hello\n"


def test_a_request_signed_with_a_placeholder_is_explained(world, lab, monkeypatch):
    lab.serve(world, need("node"), "lab_http2.js")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "fake-identity")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    host = "near.example.com:9443"
    identity, secret = (("--secret", f"AWS_{name}={host}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    remedy = "--env", "AWS_SECRET_ACCESS_KEY", "--host", host

    def boto(path):
        return [sys.executable, "-c", S3, f"https://{host}", path]

    def said(command, *flags):
        lab.forget()
        done = world.run(command, "--read", sys.prefix, *flags)
        assert keys(lab), done
        return done.stderr

    curl = f'curl -s --aws-sigv4 aws:amz:eu-west-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" https://{host}'
    for command in boto("/rejects"), sh(f"{curl}/rejects; {curl}/rejects"):
        text = said(command, *identity, *secret)
        assert text.count(f"{host} rejected a signed request") == 1
        assert f"use {' '.join(remedy)} in place of" in text
    assert said(sh(f"{curl}/hello"), *identity, *secret) == ""
    assert said(sh(f"{curl}/rejects"), *identity, *remedy) == "", "that signature is sound"
    assert said(sh(f'curl -s -H "Authorization: Bearer x" https://{host}/rejects'), *secret) == ""
