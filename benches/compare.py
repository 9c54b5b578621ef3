#!/usr/bin/env python3
"""Compares corelane with nginx and HAProxy, in alternating rounds on one machine.

Needs Linux, two cores, and nginx, haproxy, wrk, h2load and openssl on PATH. Run it from the root of
the checkout, with the machine otherwise idle. CORELANE_BIN names a binary to use instead of building.
"""

import argparse
import os
import resource
import signal
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import load
import rig
from load import Work
from rig import Running, Setup

PEERS = {"nginx": rig.nginx, "HAProxy": rig.haproxy}
IDLE_CONNECTIONS = 10_000
MOST_ROUTES = 50_000
RELOADS = 3

Contestant = TypeVar("Contestant")


@dataclass
class Bench:
    folder: Path
    upstream: int
    rounds: int
    seconds: int
    stack: ExitStack

    def start(
        self, contestant: Callable[[Setup], list[str]], cores: list[int] = rig.PROXY_CORE, **options: Any
    ) -> Running:
        setup = Setup(self.folder, self.upstream, **options)
        return self.stack.enter_context(rig.running(cores, contestant(setup), setup))

    def everyone(self, **options: Any) -> dict[str, Running]:
        return {name: self.start(one, **options) for name, one in {"corelane": rig.corelane, **PEERS}.items()}

    def compare(self, title: str, proxies: dict[str, Contestant], measure: Callable[[Contestant], float]) -> None:
        """Prints each median, and the first contestant's against the best of its rivals."""
        samples: dict[str, list[float]] = {name: [] for name in proxies}
        for number in range(self.rounds):
            for name in list(proxies)[:: -1 if number % 2 else 1]:
                samples[name].append(measure(proxies[name]))
        medians = {name: statistics.median(values) for name, values in samples.items()}
        own, *rivals = (name for name in proxies if name != "TCP relay")
        best = min(rivals, key=medians.__getitem__)
        ratios = [mine / theirs for mine, theirs in zip(samples[own], samples[best], strict=True)]
        figures = ", ".join(f"{name} {median:.1f}" for name, median in medians.items())
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {title} | {figures} | {statistics.median(ratios):.2f} ({spread}) |", flush=True)

    def cpu(self, title: str, proxies: dict[str, Running], work: Work | None = None) -> None:
        load_of = work or Work()
        for proxy in proxies.values():
            load.saturate(proxy, load_of, 1)
        self.compare(f"{title}, µs of CPU", proxies, lambda proxy: load.cpu_per_request(proxy, load_of, self.seconds))


def plain(bench: Bench) -> None:
    bench.cpu("1 KB GET, HTTP/1.1", bench.everyone() | {"TCP relay": bench.start(rig.relay)})


def tls(bench: Bench) -> None:
    bench.cpu("1 KB GET over TLS", bench.everyone(tls=True))


def http2(bench: Bench) -> None:
    bench.cpu("1 KB GET over HTTP/2", bench.everyone(http2=True))


def large(bench: Bench) -> None:
    bench.cpu("1 MB GET", bench.everyone(), Work("/r1/1m"))


def latency(bench: Bench) -> None:
    proxies = bench.everyone()
    rate = min(load.saturate(proxy, Work(), 2) / 2 for proxy in proxies.values()) / 2
    bench.compare(f"p99 at {rate:.0f} a second, µs", proxies, lambda proxy: load.p99(proxy, rate, bench.seconds))


def refusal(bench: Bench) -> None:
    proxies = {"corelane": bench.start(rig.corelane), "nginx": bench.start(rig.nginx)}
    proxies["corelane"].api("switch", {"name": "off", "state": "off"})
    bench.cpu("Refusing with 503", proxies, Work("/off", refused=True))


def reload(proxy: Running, route: str) -> float:
    """Adds a route, and gives the seconds until it is in force."""
    log = proxy.setup.folder / f"{proxy.setup.port}.log"
    before = log.read_text().count("was reloaded")
    with rig.policy_path(proxy.setup).open("a") as policy:
        policy.write(f"  {route}: {{ match: {{ path: /{route} }}, upstream: shop, class: core }}\n")
    started = time.monotonic()
    os.kill(proxy.pid, signal.SIGHUP)
    while log.read_text().count("was reloaded") == before:
        if time.monotonic() > started + 60:
            raise SystemExit(f"the policy was not reloaded:\n{log.read_text()}")
        time.sleep(0.005)
    return time.monotonic() - started


def servers(bench: Bench) -> None:
    for name, contestant in {"corelane": rig.corelane, "nginx": rig.nginx}.items():
        proxies = {str(count): bench.start(contestant, servers=count) for count in (200, 2)}
        bench.cpu(f"{name}, 200 servers against 2", proxies)


def workers(bench: Bench) -> None:
    """What sharing an upstream's lock costs on real sockets. Replicas share nothing."""

    def cpu(pair: list[Running]) -> float:
        def used() -> float:
            return sum({proxy.pid: proxy.cpu_seconds() for proxy in pair}.values())

        before, half = used(), Work(connections=load.CONNECTIONS // 2)
        with ThreadPoolExecutor() as pool:
            answered = sum(pool.map(lambda proxy: load.saturate(proxy, half, bench.seconds), pair))
        return (used() - before) / answered * 1e6

    cores = rig.LOAD_CORE + rig.PROXY_CORE
    pairs = {
        "workers": [bench.start(rig.corelane, cores, workers=2)] * 2,
        "replicas": [bench.start(rig.corelane, cores) for _ in range(2)],
    }
    bench.compare("Two workers against two replicas of one, µs of CPU", pairs, cpu)


def largest(bench: Bench) -> None:
    proxy = bench.start(rig.corelane, routes=MOST_ROUTES - RELOADS)
    for reloads in range(RELOADS + 1):
        if reloads:
            reload(proxy, f"new{reloads}")
        load.visit(proxy, [f"/r{number}/1k" for number in range(1, proxy.setup.routes)])
        proxy.ask_admin("metrics")
        proxy.ask_admin("api/v1/status")
    print(f"| Peak memory with {MOST_ROUTES:,} routes, MiB | {proxy.resident_kb(peak=True) / 1024:.0f} | |")


def routes(bench: Bench) -> None:
    many = bench.start(rig.corelane, routes=5000)
    bench.cpu("5,000 routes against 5", {"5,000": many, "5": bench.start(rig.corelane)})
    print(f"| Reloading 5,000 routes, s | {reload(many, 'new'):.2f} | |")
    time.sleep(2)
    before = many.cpu_seconds()
    time.sleep(10)
    print(f"| Idle with 5,000 routes, % of a core | {(many.cpu_seconds() - before) * 10:.2f} | |")


def tracing(bench: Bench) -> None:
    proxies = {"on": bench.start(rig.corelane, tracing=True), "off": bench.start(rig.corelane)}
    bench.cpu("Tracing at 1% against off", proxies)


def memory(bench: Bench) -> None:
    proxy = bench.start(rig.corelane)
    time.sleep(2)
    idle = proxy.resident_kb()
    print(f"| Idle memory, MB | {idle / 1024:.1f} | |")
    for _ in range(IDLE_CONNECTIONS):
        client = bench.stack.enter_context(socket.create_connection(("127.0.0.1", proxy.setup.port)))
        client.sendall(b"GET /r1/1k HTTP/1.1\r\nhost: shop\r\n\r\n")
        client.recv(4096)
    time.sleep(3)
    held = proxy.api("status")["connections"]
    print(f"| Memory per idle connection at {held:,}, KB | {(proxy.resident_kb() - idle) / held:.1f} | |")


ROWS = {
    row.__name__: row
    for row in (plain, tls, http2, large, latency, refusal, servers, workers, largest, routes, tracing, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=int, default=1, help="for each contestant in each round")
    args = parser.parse_args()
    rig.build()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as name:
        source = Setup(Path(name), upstream=0)
        rig.prepare(source.folder)
        print("| Work | Medians | Ratio to the best rival: median (range) of the rounds |\n|---|---|---|")
        with rig.running(rig.LOAD_CORE, rig.upstream(source), source):
            for row in args.only:
                with ExitStack() as stack:
                    ROWS[row](Bench(source.folder, source.port, args.rounds, args.seconds, stack))


if __name__ == "__main__":
    main()
