"""Write the Python stubs of every proto to services/cereals/v1; `--check` only compares."""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def generate(out: Path) -> None:
    plugins = Path(sysconfig.get_path("scripts"))
    protos = sorted(path.relative_to(ROOT / "protos") for path in ROOT.glob("protos/**/*.proto"))
    subprocess.run(
        [
            *(sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."),
            *(f"--plugin={plugins}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")),
            *(f"--{name}_out={out}" for name in ("python", "grpc_python")),
            *(f"--{name}_out=quiet:{out}" for name in ("mypy", "mypy_grpc")),
            *protos,
        ],
        cwd=ROOT / "protos",
        check=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        generate(ROOT / "services")
        return
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        for fresh in Path(scratch).rglob("*.py*"):
            committed = ROOT / "services" / fresh.relative_to(scratch)
            if not committed.exists() or committed.read_bytes() != fresh.read_bytes():
                sys.exit(f"{committed} is out of date; run python scripts/generate_stubs.py")


if __name__ == "__main__":
    main()
