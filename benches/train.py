#!/usr/bin/env python3
"""Sends a gateway the traffic of a shop, from which `build.py` learns which code is run most.

Code that none of it reaches is built to be small rather than fast, so every kind of request that may
come in bulk belongs here. Needs nginx, h2load and openssl on PATH. CORELANE_BIN names the gateway.
"""

import argparse
import os
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import load
import rig
from load import Work
from rig import Running, Setup

CONNECTIONS = 16
BROWSER = ("accept: */*", "accept-language: en", "cookie: cart=81f3; theme=dark", "referer: https://shop.test/")
ROUTES = """
  pay: { match: { path: /pay/**, methods: [POST] }, upstream: shop, class: core }
  rest: { match: { path: [/items/**, /files/**, /uploads/**, /pages/**] }, upstream: shop, class: auxiliary }
  rpc: { match: { path: /shop.Stock/** }, upstream: rpc, class: auxiliary, priority: high }
  secure: { match: { path: /account/** }, upstream: secure, class: auxiliary }
  broken: { match: { path: /broken }, upstream: shop, class: auxiliary }
  closed: { match: { path: /closed }, upstream: shop, class: auxiliary }
  scarce: { match: { path: /scarce }, upstream: shop, class: auxiliary, rate_limit: { rate: 1/s } }
  offers:
    { match: { path: /offers }, upstream: shop, class: auxiliary, switch: closed, fallback: [static: { body: "[]" }] }
  news:
    match: { path: /news }
    upstream: secure
    class: auxiliary
    switch: closed
    fallback: [cached: {}, upstream: { name: shop }]
  search:
    match: { path: "/search/{kind}" }
    upstream: shop
    class: auxiliary
    rewrite: "/v2/{kind}"
    request_headers: { set: { x-site: shop } }
    response_headers: { remove: [server] }
    bulkhead: { max_in_flight: 500 }
    fallback: [cached: {}]
"""


@dataclass
class Flow:
    """One kind of request."""

    # `{}` stands for a number that varies.
    path: str
    # Its share of the traffic, in hundredths.
    share: int
    status: str = "2xx"
    # The file that it posts.
    body: str | None = None
    headers: tuple[str, ...] = ()
    # h2load's options for HTTP/1.1 and HTTP/2.
    protocols: tuple[str, ...] = ("--h1", "-m4")


FLOWS = [
    Flow("/items/{}?full=1", 20),
    Flow("/items/{}", 2, headers=("connection: close",), protocols=("--h1",)),
    Flow("/items/{}/reviews", 14, headers=BROWSER),
    Flow("/pay/{}", 10, body="small", headers=("content-type: application/json", "authorization: Bearer 81f3")),
    Flow("/files/small", 6, headers=BROWSER),
    Flow("/files/large", 1),
    Flow("/uploads/{}", 1, body="large"),
    Flow("/pages/{}", 5, headers=BROWSER),
    Flow("/search/shoes?page={}", 6),
    Flow("/account/{}", 4),
    Flow("/shop.Stock/Count", 6, body="small", headers=("content-type: application/grpc", "te: trailers")),
    Flow("/closed", 10, "5xx"),
    Flow("/broken", 5, "5xx"),
    Flow("/scarce", 4, "4xx"),
    Flow("/offers", 3),
    Flow("/news", 2),
    Flow("/nowhere/{}", 1, "4xx"),
]
SURGE = [Flow("/pay/{}", 10, body="small"), Flow("/items/{}", 40, "5xx")]
# For each gateway: what it is asked to do, the top of its policy, and its traffic.
GATEWAYS: list[tuple[dict[str, Any], str, list[Flow]]] = [
    ({"workers": 2}, "", FLOWS),
    ({"tls": True}, "tls: { cert: cert.pem, key: key.pem }", FLOWS),
    (
        {"tracing": True, "routes": 300},
        "logs: { access: access.log }\ntrusted_proxies: [127.0.0.1]\npropagate_priority: true",
        FLOWS,
    ),
    ({}, "system: { rps: 1 }", SURGE),
]


def services(setup: Setup, http2: int, tls: int) -> list[str]:
    """Pages come in chunks, since `ssi` leaves their length open."""
    return rig.nginx_with(
        setup,
        f"""server {{ {"".join(f"listen {address}:{setup.port};" for address in rig.ADDRESSES[:3])}
            listen 127.0.0.1:{http2} http2; listen 127.0.0.1:{tls} ssl;
            ssl_certificate {setup.folder}/cert.pem; ssl_certificate_key {setup.folder}/key.pem;
            client_max_body_size 0; default_type application/json;
            location / {{ return 200 {"j" * 600}; }}
            location /files/ {{ alias {setup.folder}/; }}
            location /pages/ {{ default_type text/html; ssi on; return 200 {"h" * 3000}; }}
            location /shop.Stock/ {{ default_type application/grpc; add_trailer grpc-status 0; return 200 00000; }}
            location /broken {{ return 500; }} }}""",
    )


def policy(setup: Setup, http2: int, tls: int) -> str:
    servers = ", ".join(f"http://{address}:{setup.upstream}" for address in rig.ADDRESSES[:3])
    more = "".join(
        f"  r{number}: {{ match: {{ path: /r{number} }}, upstream: shop, class: core }}\n"
        for number in range(setup.routes)
    )
    return f"""
upstreams:
  shop: {{ servers: [{servers}] }}
  rpc: {{ servers: [http://127.0.0.1:{http2}], protocol: http2 }}
  secure: {{ servers: [https://127.0.0.1:{tls}], tls: {{ ca: cert.pem, server_name: localhost }} }}
routes:{ROUTES}{more}"""


def send(gateway: Running, flow: Flow, requests: int, protocol: str) -> None:
    folder = gateway.setup.folder
    urls = folder / "urls"
    urls.write_text("".join(f"{load.url(gateway, Work(flow.path.format(number)))}\n" for number in range(1000, 1200)))
    options = [f"--header={header}" for header in flow.headers] + (
        [f"--data={folder / flow.body}"] if flow.body else []
    )
    report = load.run("h2load", f"-n{requests}", f"-c{CONNECTIONS}", f"--input-file={urls}", protocol, *options)
    # A slow machine may shed many of them.
    if not load.count(rf"(\d+) {flow.status}", report):
        raise SystemExit(f"{flow.path} was to be answered with {flow.status}:\n{report}")


def exercise(gateway: Running, flows: list[Flow], requests: int) -> None:
    gateway.api("switch", {"name": "closed", "state": "off"})
    for flow in flows:
        for protocol in flow.protocols:
            send(gateway, flow, max(CONNECTIONS, requests * flow.share // 100), protocol)
    gateway.ask_admin("metrics")
    gateway.api("status")
    # The counts are written at a clean exit.
    os.kill(gateway.pid, signal.SIGTERM)
    if status := os.waitstatus_to_exitcode(os.waitpid(gateway.pid, 0)[1]):
        raise SystemExit(f"the gateway ended with status {status}")


def train(requests: int) -> None:
    """Runs gateways one after another. Each gets about this many requests over each protocol."""
    with tempfile.TemporaryDirectory() as name:
        source, ports = Setup(Path(name), upstream=0), (rig.free_port(), rig.free_port())
        rig.prepare(source.folder)
        for file, size in {"small": 400, "large": 200_000}.items():
            (source.folder / file).write_bytes(os.urandom(size))
        with rig.running(rig.CORES, services(source, *ports), source):
            for options, top, flows in GATEWAYS:
                setup = Setup(source.folder, source.port, **options)
                with rig.running(rig.CORES, rig.corelane_with(setup, top + policy(setup, *ports)), setup) as gateway:
                    exercise(gateway, flows, requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", type=int, help="for each gateway, over each protocol")
    train(parser.parse_args().requests)
