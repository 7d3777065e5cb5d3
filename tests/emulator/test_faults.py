import gzip
import http.client
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from forestage.emulator import Emulator, Faults
from forestage.emulator.certificate import make_certificate

DATA = bytes(range(256)) * 8
KIB = 1024


def read(gcs, name="x", timeout=20, **headers):
    return requests.get(f"{gcs.url}/storage/v1/b/b/o/{name}?alt=media", headers=headers, timeout=timeout)


def upload(gcs, query="uploadType=media", data=DATA):
    return requests.post(f"{gcs.url}/upload/storage/v1/b/b/o?name=new&{query}", data=data)


@pytest.fixture(autouse=True)
def _one_object(gcs):
    gcs.put("b", "x", DATA)


def test_broken_replies(gcs):
    gcs.faults = Faults(flipped_bit=1)
    assert (int.from_bytes(read(gcs).content) ^ int.from_bytes(DATA)).bit_count() == 1
    gcs.faults = Faults(short_body=1)
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        read(gcs)
    gcs.faults = Faults(stall=1)
    with pytest.raises(requests.RequestException, match="timed out"):
        read(gcs, timeout=0.2)
    gcs.faults = Faults()
    assert read(gcs).content == DATA


@pytest.mark.parametrize(("fault", "names"), [("reset", ["x"]), ("lost_reply", ["new", "x"])])
def test_a_reset_comes_before_or_after_the_write(gcs, fault, names):
    gcs.faults = Faults(**{fault: 1})
    with pytest.raises(requests.ConnectionError):
        upload(gcs)
    assert gcs.names("b") == names


def test_seeded_faults_do_not_depend_on_request_order(gcs):
    def statuses(seed, names):
        gcs.faults = Faults(too_many_requests=0.5, seed=seed)
        return {name: read(gcs, name).status_code for name in names}

    names = [str(number) for number in range(20)]
    assert statuses(1, names) == statuses(1, reversed(names)) != statuses(2, names)


def test_tokens_and_rate_limits(gcs):
    gcs.faults.tokens = {"good"}
    assert [read(gcs, Authorization=f"Bearer {token}").status_code for token in ("old", "good")] == [401, 200]
    gcs.faults = Faults(requests_per_second=0.01)
    gcs.faults._allowance = 1
    assert [read(gcs).status_code for _ in range(2)] == [200, 429]
    gcs.faults = Faults(object_write_interval=100)
    assert [upload(gcs).status_code for _ in range(2)] == [200, 429]


def test_a_waiting_hook_holds_only_its_own_request(gcs):
    arrived, release = threading.Event(), threading.Event()

    def hook(call):
        if call.name == "held":
            arrived.set()
            release.wait()
            return 503
        return None

    gcs.faults.hook = hook
    with ThreadPoolExecutor() as pool:
        held = pool.submit(read, gcs, "held")
        assert arrived.wait(20)
        assert read(gcs).content == DATA
        release.set()
    assert held.result().status_code == 503
    assert [(call.name, call.status, call.bytes) for call in gcs.requests] == [
        ("x", 200, 2048),
        ("held", 503, 0),
    ]


def test_resumable_offsets(gcs):
    data = DATA * 600
    session = upload(gcs, "uploadType=resumable", b"").headers["Location"]

    def send(start, stop):
        span = f"{start}-{stop - 1}" if stop else "*"
        reply = requests.put(
            session, data[start:stop], headers={"Content-Range": f"bytes {span}/{len(data)}"}
        )
        return reply.status_code, reply.headers.get("Range")

    assert send(0, 0) == (308, None)
    assert send(0, 100) == (400, None)
    gcs.faults.partial_chunk = 1
    assert send(0, 512 * KIB) == send(0, 0) == (308, f"bytes=0-{256 * KIB - 1}")
    gcs.faults.partial_chunk = 0
    assert send(512 * KIB, len(data)) == (503, None)
    assert gcs.names("b") == ["x"]
    assert send(0, len(data)) == send(0, 0) == (200, None)
    assert gcs.get("b", "new") == data
    gcs.forget_uploads()
    assert send(0, 0) == (404, None)


@pytest.mark.parametrize(
    ("fields", "accept", "inflated"),
    [
        ({}, "identity", True),
        ({}, "gzip", False),
        ({"content_type": "application/gzip"}, "gzip", True),
        ({"cache_control": "no-transform"}, "identity", False),
    ],
)
def test_transcoding_ignores_range(gcs, fields, accept, inflated):
    gcs.put("b", "x", gzip.compress(DATA), content_encoding="gzip", **fields)
    connection = http.client.HTTPConnection(gcs.host, gcs.port)
    connection.request(
        "GET", "/storage/v1/b/b/o/x?alt=media", headers={"Accept-Encoding": accept, "Range": "bytes=0-1"}
    )
    reply = connection.getresponse()
    assert (reply.status, reply.read()) == ((200, DATA) if inflated else (206, b"\x1f\x8b"))
    connection.close()


def test_hundreds_of_connections_stay_open_until_it_stops(gcs):
    connections = [http.client.HTTPConnection(gcs.host, gcs.port) for _ in range(200)]
    for _ in range(2):
        for connection in connections:
            connection.request("GET", "/storage/v1/b/b/o/x?alt=media")
        assert all(connection.getresponse().read() == DATA for connection in connections)
    assert gcs.connections == 200
    gcs.__exit__()
    for connection in connections:
        assert connection.sock.recv(1) == b""
        connection.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((gcs.host, gcs.port))


def test_command_line():
    command = [sys.executable, "-m", "forestage.emulator", "--port", "0", "--bucket", "made"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert (
                requests.get(f"{process.stdout.readline().strip()}/storage/v1/b/made").json()["name"]
                == "made"
            )
        finally:
            process.terminate()
    assert process.returncode == 0


def test_tls(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make_certificate(certificate, key)
    with Emulator(tls=(certificate, key)) as secure:
        secure.create_bucket("b")
        assert requests.get(f"{secure.url}/storage/v1/b/b", verify=str(certificate)).ok


def test_multipart_as_gcloud_writes_it(gcs):
    body = (
        b"--==1==\nContent-Type: application/json\n\n{}\n--==1==\nContent-Type: a/b\n\n%b\n--==1==--\n" % DATA
    )
    headers = {"Content-Type": "multipart/related; boundary='==1=='"}
    requests.post(f"{gcs.url}/upload/storage/v1/b/b/o?name=new&uploadType=multipart", body, headers=headers)
    assert (gcs.get("b", "new"), gcs.stat("b", "new")["contentType"]) == (DATA, "a/b")
