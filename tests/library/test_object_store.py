import contextlib
import socket
import threading

import boto3
import pytest
from moto.server import ThreadedMotoServer

from support import fit, houses, ingested, save


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
    client.create_bucket(Bucket="tables")
    table = houses(3000)
    client.put_object(Bucket="tables", Key="houses/a.csv", Body=table[:2000].to_csv(index=False))
    client.put_object(Bucket="tables", Key="houses/b.parquet", Body=table[2000:].to_parquet())
    yield client, port
    server.stop()


def url(port, path="houses"):
    return f"s3://me:hunter2@tables/{path}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"


def test_s3_gives_the_same_fit_and_keeps_its_secret(s3):
    expected = fit(save(houses(3000))).json["coefficients"]
    for path in ("houses", "houses/*"):
        assert fit(url(s3[1], path)).json["coefficients"] == pytest.approx(expected, rel=1e-11)
    message = fit(url(s3[1], "nothing.csv")).error
    assert "nothing.csv" in message
    assert "hunter2" not in message


def test_an_object_rewritten_at_the_same_size_is_read_again(s3):
    client, port = s3
    text = houses().to_csv(index=False)
    reads = []
    for body in (text, text, text.replace(",1,", ",2,")):
        client.put_object(Bucket="tables", Key="one.csv", Body=body)
        reads.append(ingested(url(port, "one.csv"), cache="cache").files_read)
    assert reads == [1, 0, 1]


def test_a_dropped_connection_is_retried(s3):
    listener, drops = socket.create_server(("127.0.0.1", 0)), [2]

    def pump(source, sink, limit=None):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if limit and drops[0] and len(data) > limit:
                    drops[0] -= 1
                    sink.sendall(data[:limit])
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def relay():
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", s3[1]))
                for ends in ((near, far), (far, near, 10_000)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=relay, daemon=True).start()
    with listener:
        assert fit(url(listener.getsockname()[1], "houses/a.csv")).json["rows"] == 2000
    assert drops == [0]
