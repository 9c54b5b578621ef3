"""Starts the contestants and their upstream on loopback, and reads what they cost."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The proxy has a core to itself; the load and the upstream share another.
CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, PROXY_CORE = CORES[:1], CORES[1:2]
# The upstream answers on this many loopback addresses.
ADDRESSES = [f"127.0.0.{number}" for number in range(1, 201)]
TOKEN = "a-token-for-the-benchmark"


def pinned(cores: list[int], *command: str) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cores)), *command]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass
class Setup:
    """What a contestant is asked to do."""

    folder: Path
    upstream: int
    tls: bool = False
    http2: bool = False
    routes: int = 5
    servers: int = 1
    workers: int = 1
    tracing: bool = False
    port: int = field(default_factory=free_port)
    admin: int = field(default_factory=free_port)


@dataclass
class Running:
    setup: Setup
    pid: int

    def cpu_seconds(self) -> float:
        """From the process's CPU clock, whose id is made as clock_getcpuclockid(3) makes it."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def resident_kb(self, peak: bool = False) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0])

    def api(self, path: str, body: dict[str, str] | None = None) -> Any:
        return json.loads(self.ask_admin(f"api/v1/{path}", body))

    def ask_admin(self, path: str, body: dict[str, str] | None = None) -> bytes:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.setup.admin}/{path}",
            data=json.dumps(body).encode() if body else None,
            headers={"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
            return bytes(response.read())


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(cores: list[int], command: list[str], setup: Setup) -> Iterator[Running]:
    log = setup.folder / f"{setup.port}.log"
    # A shell's or an image builder's own settings must not reach a contestant.
    env = {name: value for name, value in os.environ.items() if name in ("PATH", "LLVM_PROFILE_FILE")}
    with log.open("w") as out, subprocess.Popen(pinned(cores, *command), stdout=out, stderr=out, env=env) as process:
        try:
            due = time.monotonic() + 60
            while not is_listening(setup.port):
                if process.poll() is not None or time.monotonic() > due:
                    raise SystemExit(f"{' '.join(command)} did not start")
                time.sleep(0.025)
            yield Running(setup, process.pid)
        except BaseException:
            print(log.read_text()[-2000:], file=sys.stderr)
            raise
        finally:
            process.kill()


def prepare(folder: Path) -> None:
    """The bodies that the upstream serves, and a certificate."""
    (folder / "1m").write_bytes(os.urandom(1 << 20))
    key, cert = folder / "key.pem", folder / "cert.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    (folder / "both.pem").write_text(cert.read_text() + key.read_text())


def nginx_with(setup: Setup, http: str) -> list[str]:
    temporary = "".join(
        f"{kind}_temp_path {setup.folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    path = setup.folder / f"nginx-{setup.port}.conf"
    path.write_text(
        f"daemon off; master_process off; pid {path}.pid; events {{ worker_connections 16384; }}"
        f"http {{ access_log off; keepalive_requests 1000000000; {temporary} {http} }}"
    )
    return ["nginx", "-e", "stderr", "-c", str(path)]


def upstream(setup: Setup) -> list[str]:
    """Also the collector of traces, which it accepts and drops."""
    listen = "".join(f"listen {address}:{setup.port};" for address in ADDRESSES)
    return nginx_with(
        setup,
        f"""server {{ {listen} sendfile on;
            location / {{ return 200 {"x" * 1024}; }}
            location /r1/1m {{ alias {setup.folder}/1m; }}
            location /v1/ {{ client_max_body_size 0; return 200; }} }}""",
    )


def nginx(setup: Setup) -> list[str]:
    """Sends the same forwarding headers as corelane does."""
    servers = "".join(f"server {address}:{setup.upstream};" for address in ADDRESSES[: setup.servers])
    return nginx_with(
        setup,
        f"""upstream shop {{ {servers} keepalive 1024; keepalive_requests 1000000000; }}
        server {{ listen 127.0.0.1:{setup.port} {"ssl" * setup.tls} {"http2" * setup.http2};
            ssl_certificate {setup.folder}/cert.pem; ssl_certificate_key {setup.folder}/key.pem;
            ssl_protocols TLSv1.3;
            location /off {{ return 503; }}
            location / {{ proxy_pass http://shop; proxy_http_version 1.1;
                proxy_buffers 4 64k; proxy_busy_buffers_size 128k; proxy_max_temp_file_size 0;
                proxy_set_header Connection ""; proxy_set_header Host $http_host;
                proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Host $http_host;
                proxy_set_header X-Forwarded-Proto $scheme; }} }}""",
    )


def haproxy_with(setup: Setup, mode: str, rules: str) -> list[str]:
    tls = f"ssl crt {setup.folder}/both.pem" * setup.tls
    path = setup.folder / f"haproxy-{setup.port}.cfg"
    path.write_text(
        f"""global\n nbthread 1\n maxconn 2000
        defaults\n mode {mode}\n timeout connect 2s\n timeout client 30s\n timeout server 30s
        listen edge\n bind 127.0.0.1:{setup.port} {tls}\n {rules}\n server shop 127.0.0.1:{setup.upstream}\n"""
    )
    return ["haproxy", "-db", "-f", str(path)]


def haproxy(setup: Setup) -> list[str]:
    """Sends the same forwarding headers as corelane does."""
    return haproxy_with(
        setup,
        "http",
        f"""http-reuse always\n option forwardfor
        http-request set-header X-Forwarded-Host %[req.hdr(host)]
        http-request set-header X-Forwarded-Proto {"https" if setup.tls else "http"}""",
    )


def relay(setup: Setup) -> list[str]:
    """The floor: bytes in, bytes out, and no HTTP."""
    return haproxy_with(setup, "tcp", "")


def policy_path(setup: Setup) -> Path:
    return setup.folder / f"policy-{setup.port}.yaml"


def build() -> None:
    if not PROXY_CORE:
        raise SystemExit("measuring needs two cores")
    if "CORELANE_BIN" not in os.environ:
        subprocess.run(["cargo", "build", "--release"], check=True)


def corelane_with(setup: Setup, policy: str) -> list[str]:
    policy_path(setup).write_text(
        f"listen: 127.0.0.1:{setup.port}\nadmin: {{ listen: 127.0.0.1:{setup.admin} }}\n"
        f"state_dir: state-{setup.port}\nworkers: {setup.workers}\n{policy}"
    )
    tracing = [
        f"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:{setup.upstream}/v1/traces",
        "OTEL_TRACES_SAMPLER=parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG=0.01",
    ]
    binary = os.environ.get("CORELANE_BIN", "target/release/corelane")
    return ["env", f"CORELANE_ADMIN_TOKEN={TOKEN}", *tracing * setup.tracing, binary, "run", str(policy_path(setup))]


def corelane(setup: Setup) -> list[str]:
    """Auxiliary routes with every default on: controller, breaker and metrics."""
    names = ["off", *(f"r{number}" for number in range(1, setup.routes))]
    servers = ", ".join(f"http://{address}:{setup.upstream}" for address in ADDRESSES[: setup.servers])
    return corelane_with(
        setup,
        "tls: { cert: cert.pem, key: key.pem }\n" * setup.tls
        + f"upstreams: {{ shop: {{ servers: [{servers}] }} }}\nroutes:\n"
        + "".join(
            f"  {name}: {{ match: {{ path: /{name}/** }}, upstream: shop, class: auxiliary }}\n" for name in names
        ),
    )
