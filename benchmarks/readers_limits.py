"""Times the refusal of input past each limit: the whole `flowglass inspect` command, with 2 GB of address space."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.readers.oversized import OVERSIZED

CAP = 2 * 10**9


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for make, expected in OVERSIZED.items():
            path = Path(folder, make.__name__)
            make(path)
            start, before = time.perf_counter(), os.times()
            result = subprocess.run(
                [Path(sys.executable).with_name("flowglass"), "inspect", path],
                capture_output=True,
                text=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
                check=False,
            )
            outcome = (
                "refused" if result.returncode and expected in result.stderr else f"FAILED: {result.stderr[-300:]}"
            )
            cpu = sum(os.times()[2:4]) - sum(before[2:4])
            print(f"{make.__name__:18} {time.perf_counter() - start:5.2f} s {cpu:5.2f} CPU s  {outcome}", flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
