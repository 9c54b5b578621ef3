#!/usr/bin/env python3
"""Builds target/guided/corelane, which spends less CPU on a request than a plain release build.

A request's code does not fit in the processor's nearest cache. So a first build counts what
`train.py` makes it run, and a second one is laid out by those counts (profile-guided optimisation).
Run it from the root of the checkout, on Linux.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import load
import train

FOLDER = Path("target/guided").absolute()
REQUESTS = 100_000
NEEDED = {
    "llvm-profdata": "rustup component add llvm-tools",
    "nginx": "apt-get install nginx-light",
    "h2load": "apt-get install nghttp2-client",
    "openssl": "apt-get install openssl",
}


def ask(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def llvm_major(*command: str) -> int:
    return load.count(r"LLVM version:? (\d+)", ask(*command))


def check_tools() -> None:
    """Fails now on what would fail only after the first build."""
    if missing := [f"{tool} is missing: {remedy}" for tool, remedy in NEEDED.items() if not shutil.which(tool)]:
        raise SystemExit("\n".join(missing))
    needed, found = llvm_major("rustc", "-vV"), llvm_major("llvm-profdata", "merge", "--version")
    if found != needed:
        raise SystemExit(f"llvm-profdata is of LLVM {found}, and rustc of {needed}: {NEEDED['llvm-profdata']}")


def build(flag: str) -> Path:
    """Naming the target keeps `flag` away from build scripts."""
    host, flags = ask("rustc", "--print", "host-tuple"), [*os.environ.get("RUSTFLAGS", "").split(), flag]
    subprocess.run(
        ["cargo", "build", "--release", "--locked", "--bin", "corelane", "--target", host, "--target-dir", FOLDER],
        env=os.environ | {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)},
        check=True,
    )
    return FOLDER / host / "release/corelane"


def main() -> None:
    # rustup keeps an llvm-profdata there that reads this compiler's counts.
    tools = Path(ask("rustc", "--print", "target-libdir")).with_name("bin")
    os.environ["PATH"] = f"{tools}:{os.environ['PATH']}:/usr/sbin"
    check_tools()
    profile = FOLDER / "corelane.profdata"
    with tempfile.TemporaryDirectory() as counts:
        os.environ["CORELANE_BIN"] = str(build("-Cprofile-generate"))
        os.environ["LLVM_PROFILE_FILE"] = f"{counts}/%p.profraw"
        train.train(REQUESTS)
        subprocess.run(["llvm-profdata", "merge", "--output", profile, counts], check=True)
    print(shutil.copy(build(f"-Cprofile-use={profile}"), FOLDER))


if __name__ == "__main__":
    main()
