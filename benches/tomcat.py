#!/usr/bin/env python3
"""Puts a shop on a real Tomcat through four kinds of trouble, with the gateway and without.

Needs Linux, two cores, a JDK, and Debian's libtomcat10-embed-java and libtomcat10-java. Run it from the
root of the checkout, with the machine otherwise idle. CORELANE_BIN names a binary to use instead of building.
"""

import asyncio
import random
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import rig
from rig import Setup

JARS = "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/tomcat10-annotations-api.jar"
CALM_SECONDS, TROUBLE_SECONDS, PATIENCE_SECONDS = 10, 20, 2


@dataclass
class Flow:
    """Requests that arrive at random, however the earlier ones fare."""

    path: str
    per_second: float
    milliseconds: int = 100


PAYMENTS = Flow("/pay", 20)
USUAL = [Flow("/items", 40), Flow("/page", 10), Flow("/coupons", 10)]
TROUBLES = {
    "A surge to four times capacity": Flow("/items", 720),
    "The same, of pages that send their headers first": Flow("/page", 720),
    "Half of one endpoint's calls hang for 30 s": Flow("/coupons", 10, 30_000),
    "None: twice the usual traffic": Flow("/items", 80),
}


async def call(port: int, path: str, milliseconds: float) -> float | None:
    """The seconds that it took, if it was served in time."""
    started = time.monotonic()
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                writer.write(
                    f"GET {path}?{milliseconds:.0f} HTTP/1.1\r\nhost: shop\r\nconnection: close\r\n\r\n".encode()
                )
                answer = await reader.read()
            finally:
                writer.close()
    except OSError:
        return None
    return time.monotonic() - started if answer.startswith(b"HTTP/1.1 200") and b"done" in answer else None


async def send(port: int, flow: Flow, seconds: float) -> list[float | None]:
    chance, calls = random.Random(repr(flow)), []
    due = started = time.monotonic()
    while (due := due + chance.expovariate(flow.per_second)) < started + seconds:
        await asyncio.sleep(due - time.monotonic())
        calls.append(asyncio.create_task(call(port, flow.path, flow.milliseconds * chance.uniform(0.5, 1.5))))
    return await asyncio.gather(*calls)


async def trial(port: int, trouble: Flow) -> str:
    await asyncio.gather(*(send(port, flow, CALM_SECONDS) for flow in [PAYMENTS, *USUAL]))
    payments, *others = await asyncio.gather(
        *(send(port, flow, TROUBLE_SECONDS) for flow in [PAYMENTS, *USUAL, trouble])
    )
    times = sorted(float("inf") if took is None else took for took in payments)
    p99 = times[len(times) * 99 // 100]
    served = sum(took is not None for took in payments) / len(payments)
    rate = sum(took is not None for flow in others for took in flow) / TROUBLE_SECONDS
    return f"{served:.1%} | {f'{p99 * 1000:.0f} ms' if p99 < PATIENCE_SECONDS else 'lost'} | {rate:.0f}"


def tomcat(setup: Setup) -> list[str]:
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", JARS, "benches/Shop.java", str(setup.port), str(setup.folder)]


def gateway(setup: Setup) -> list[str]:
    """With the smallest example policy, which has no numbers in it."""
    policy = Path("policies/minimal.yaml").read_text().replace(":3000", f":{setup.upstream}")
    return rig.corelane_with(setup, policy)


def main() -> None:
    rig.build()
    print("| Trouble | Gateway | Payments served | Their p99 | Other answers a second |\n|---|---|---|---|---|")
    for title, trouble in TROUBLES.items():
        for guarded in (False, True):
            with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
                setup = Setup(Path(name), upstream=0)
                stack.enter_context(rig.running(rig.PROXY_CORE, tomcat(setup), setup))
                asyncio.run(call(setup.port, "/items", 0))
                if guarded:
                    setup = Setup(setup.folder, setup.port)
                    stack.enter_context(rig.running(rig.PROXY_CORE, gateway(setup), setup))
                figures = asyncio.run(trial(setup.port, trouble))
                print(f"| {title} | {'yes' if guarded else 'no'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
