import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.auth.exceptions import TransportError

from forestage.emulator import Emulator
from forestage.emulator.certificate import make_certificate
from forestage.errors import ForestageError
from forestage.storage import credentials
from forestage.storage.bulk import download_files
from forestage.storage.client import Client
from forestage.storage.errors import AccessDenied, Conflict, Corrupted, NotFound, Unavailable
from forestage.storage.uri import Uri
from tests.storage.helpers import SOURCE, put_all, read_tree, samples

OBJECT = Uri("b", "a b/#1?%20+é.txt")


@pytest.mark.parametrize("text", ["gs://b/a/x#1?", "gs://b/a/x#1?/", " GS://b/a/x#1?\n"])
def test_an_address_is_no_url(text):
    assert Uri.parse(text) == Uri("b", "a/x#1?")


@pytest.mark.parametrize("text", ["", "b/train", "s3://b/x", "gs://", "gs://My Bucket/x", "gs://b/a\nb"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ForestageError, match=r"GCS address|bucket name"):
        Uri.parse(text)


def test_round_trip_on_one_connection(gcs):
    client = Client()
    info = client.write(OBJECT, b"\0data")
    assert (client.read(OBJECT), client.stat(OBJECT)) == (b"\0data", info)
    assert list(client.list(OBJECT.parent)) == [info]
    client.delete(OBJECT)
    client.delete(OBJECT)
    assert client.stat(OBJECT) is None
    with pytest.raises(NotFound, match="#1"):
        client.read(OBJECT)
    assert gcs.connections == 1


def test_threads_share_a_client(gcs):
    objects, client = put_all(gcs, samples(40)), Client()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda name: client.read(SOURCE / name), objects)) == list(objects.values())


def test_a_create_whose_answer_is_lost_is_no_conflict(gcs):
    faults = iter(["lost_reply"])
    gcs.faults.hook = lambda call: next(faults, None)
    Client().write(OBJECT, b"mine", if_generation=0)
    with pytest.raises(Conflict):
        Client().write(OBJECT, b"theirs", if_generation=0)
    assert gcs.get("b", OBJECT.name) == b"mine"


def test_gzip_encoding_is_decoded(gcs):
    gcs.put("b", "text", gzip.compress(b"one") + gzip.compress(b"two"), content_encoding="gzip")
    assert Client().read(Uri("b", "text")) == b"onetwo"


def test_bytes_that_never_match_are_never_returned(gcs):
    gcs.put("b", "x", b"data")
    gcs.faults.flipped_bit = gcs.faults.flipped_upload = 1
    with pytest.raises(Corrupted):
        Client().read(Uri("b", "x"))
    with pytest.raises(Corrupted):
        Client().write(Uri("b", "x"), b"new")
    assert gcs.get("b", "x") == b"data"


def test_a_refusal_comes_at_once_with_the_permission(gcs):
    gcs.faults.refuse_writes = True
    with pytest.raises(AccessDenied, match=r"anonymous.*storage\.objects\.create"):
        Client().check_writable(SOURCE)
    assert len(gcs.requests) == 1


def test_requester_pays(gcs, monkeypatch):
    gcs.create_bucket("paid", requester_pays=True)
    gcs.put("paid", "x", b"data")
    with pytest.raises(AccessDenied, match="FORESTAGE_BILLING_PROJECT"):
        Client().read(Uri("paid", "x"))
    monkeypatch.setenv("FORESTAGE_BILLING_PROJECT", "mine")
    assert Client().read(Uri("paid", "x")) == b"data"


def test_a_local_emulator_is_reached_without_the_proxy(gcs, monkeypatch):
    with Emulator() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        Client().write(OBJECT, b"data")
        assert not proxy.connections


@pytest.mark.parametrize("text", ["0", "two", "-1"])
def test_a_wrong_number_of_processes_is_named(gcs, monkeypatch, text):
    monkeypatch.setenv("FORESTAGE_PROCESSES", text)
    with pytest.raises(ForestageError, match="FORESTAGE_PROCESSES"):
        download_files([])


def test_an_endpoint_that_is_down_is_named(monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        with pytest.raises(Unavailable, match=address):
            Client(retry_seconds=0.05).read(OBJECT)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_https_trusts_only_the_bundle(variable, tmp_path, monkeypatch):
    files = tmp_path / "cert.pem", tmp_path / "key.pem"
    make_certificate(*files)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with Emulator(tls=files) as gcs:
        gcs.create_bucket("b")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.url)
        with pytest.raises(ForestageError, match="SSL_CERT_FILE"):
            Client().write(OBJECT, b"data")
        monkeypatch.setenv(variable, str(files[0]))
        Client().write(OBJECT, b"data")
        assert gcs.get("b", OBJECT.name) == b"data"


@pytest.fixture
def issued(gcs, tmp_path, monkeypatch):
    """Signs in with a key file whose tokens come from a local server. Only the newest token is accepted."""
    tokens = []

    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            tokens.append(f"secret-{len(tokens)}")
            gcs.faults.tokens = tokens[-1:]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": tokens[-1], "expires_in": 3600}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        key = {
            "type": "service_account",
            "project_id": "example",
            "client_email": "trainer@example.invalid",
            "private_key": _rsa_key(),
            "token_uri": f"http://127.0.0.1:{server.server_port}",
        }
        (tmp_path / "key.json").write_text(json.dumps(key))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        monkeypatch.setenv("FORESTAGE_STORAGE_ENDPOINT", gcs.url)
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")
        yield tokens
        server.shutdown()


def _rsa_key():
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode()


def test_a_token_that_expires_midway_is_renewed_once_for_all_processes(gcs, issued, with_workers, tmp_path):
    objects = put_all(gcs, samples(120))
    infos = list(Client().list(SOURCE))
    reads = iter(range(10_000))

    def expire(call):
        if next(reads) == 10:
            gcs.faults.tokens = []

    gcs.faults.hook = expire
    download_files([(Uri("b", info.name), info, tmp_path / "out" / info.name) for info in infos])
    assert read_tree(tmp_path / "out/train") == objects
    assert len(issued) == 2


def test_a_token_is_renewed_before_it_expires(gcs, issued, monkeypatch):
    monkeypatch.setattr(credentials, "_RENEW_SECONDS_EARLY", 3600)
    monkeypatch.setattr(credentials, "_SECONDS_BETWEEN_RENEWALS", 0)
    client = Client()
    client.write(OBJECT, b"one")
    client.write(OBJECT, b"two")
    assert len(issued) == 2
    assert [call.status for call in gcs.requests] == [200, 200]


def test_a_good_token_outlasts_a_failed_renewal(gcs, issued, monkeypatch):
    def unreachable(_):
        raise TransportError("the token server is down")

    monkeypatch.setattr(credentials, "_RENEW_SECONDS_EARLY", 3600)
    monkeypatch.setattr(credentials, "_SECONDS_BETWEEN_RENEWALS", 0)
    client = Client()
    client.write(OBJECT, b"one")
    monkeypatch.setattr(credentials.DefaultCredentials, "_refresh", unreachable)
    assert client.read(OBJECT) == b"one"
    gcs.faults.tokens = []
    with pytest.raises(AccessDenied, match="token server is down"):
        client.read(OBJECT)


def test_a_refusal_names_the_account_and_not_its_token(gcs, issued):
    gcs.faults.denied = ["storage.objects.list"]
    with pytest.raises(AccessDenied, match=r"trainer@example\.invalid.*storage\.objects\.list") as refusal:
        list(Client().list(SOURCE))
    assert "secret" not in str(refusal.value)


def test_a_missing_key_file_is_named(gcs, monkeypatch):
    monkeypatch.setenv("FORESTAGE_STORAGE_ENDPOINT", gcs.url)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    with pytest.raises(AccessDenied, match="GOOGLE_APPLICATION_CREDENTIALS"):
        Client().read(OBJECT)
