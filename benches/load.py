"""Sends load to a running contestant, with wrk and h2load, for a fixed time."""

import re
import subprocess
from dataclasses import dataclass

from rig import LOAD_CORE, Running, pinned

CONNECTIONS = 64
# The most seconds that one run of a load generator may take.
PATIENCE = 600


@dataclass
class Work:
    path: str = "/r1/1k"
    connections: int = CONNECTIONS
    refused: bool = False


def url(proxy: Running, work: Work) -> str:
    return f"http{'s' * proxy.setup.tls}://127.0.0.1:{proxy.setup.port}{work.path}"


def run(*command: str) -> str:
    return subprocess.run(
        pinned(LOAD_CORE, *command), check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE
    ).stdout


def count(pattern: str, report: str) -> int:
    found = re.search(pattern, report)
    return int(found[1]) if found else 0


def saturate(proxy: Running, work: Work, seconds: int) -> int:
    """The number of requests answered. Any answer of the wrong kind spoils the run."""
    if proxy.setup.http2:
        report = run("h2load", f"-D{seconds}", "-c8", f"-m{work.connections // 8}", url(proxy, work))
        answered, wrong = count(r"(\d+) succeeded", report), count(r"(\d+) failed", report)
    else:
        report = run("wrk", "-t1", f"-d{seconds}", f"-c{work.connections}", url(proxy, work))
        answered, errors = count(r"(\d+) requests in", report), count(r"3xx responses: (\d+)", report)
        wrong = (answered - errors if work.refused else errors) + ("Socket errors" in report)
    if wrong or not answered:
        raise SystemExit(f"unexpected answers:\n{report}")
    return answered


def visit(proxy: Running, paths: list[str]) -> None:
    """Asks for each path once."""
    urls = proxy.setup.folder / "urls"
    urls.write_text("".join(f"{url(proxy, Work(path))}\n" for path in paths))
    report = run("h2load", "--h1", f"-n{len(paths)}", f"--input-file={urls}")
    if count(r"(\d+) 2xx", report) != len(paths):
        raise SystemExit(f"unexpected answers:\n{report}")


def cpu_per_request(proxy: Running, work: Work, seconds: int) -> float:
    """In microseconds, user and system time together, over all of the proxy's threads."""
    before = proxy.cpu_seconds()
    answered = saturate(proxy, work, seconds)
    return (proxy.cpu_seconds() - before) / answered * 1e6


def p99(proxy: Running, rate: float, seconds: int) -> float:
    """In microseconds, at a fixed rate."""
    log = proxy.setup.folder / "latencies"
    log.unlink(missing_ok=True)
    pace = f"--rps={rate / CONNECTIONS}"
    run("h2load", "--h1", f"-D{seconds}", f"-c{CONNECTIONS}", pace, f"--log-file={log}", url(proxy, Work()))
    rows = [line.split("\t") for line in log.read_text().splitlines()]
    if any(status != "200" for _, status, _ in rows):
        raise SystemExit("unexpected answers at half of saturation")
    return sorted(float(latency) for _, _, latency in rows)[len(rows) * 99 // 100]
