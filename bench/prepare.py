"""The CPU time and the memory of `weft prepare`, for a table and for one ten times as long.

Usage: python3 bench/prepare.py [ROWS], with weft on PATH, and numpy and pyarrow installed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = [*(f"f{number}" for number in range(16)), "kind"]
BLOCK = 10_000  # rows, which are repeated


def write_tables(folder: str, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    values = np.random.default_rng(0).normal(size=(BLOCK, 16)).round(5).tolist()
    block = [dict(zip(COLUMNS, [*row, "abc"[i % 3]], strict=True)) for i, row in enumerate(values)]
    texts = {
        "csv": "".join(",".join(map(str, row.values())) + "\n" for row in block),
        "jsonl": "".join(json.dumps(row) + "\n" for row in block),
    }
    for ending, text in texts.items():
        with Path(folder, f"t.{ending}").open("w") as file:
            file.write(",".join(COLUMNS) + "\n" if ending == "csv" else "")
            file.writelines(text for _ in range(rows // BLOCK))
    table = pa.Table.from_pylist(block)
    pq.write_table(pa.concat_tables([table] * (rows // BLOCK)), f"{folder}/t.parquet", 100_000)


def measure(path: Path) -> tuple[float, float]:
    """Seconds of CPU time, and the peak of resident memory in MiB."""
    flags = ["--array", "x=f*", "--array", "label=kind", "--out", f"{path}.d"]
    child = subprocess.Popen(["weft", "prepare", str(path), *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"weft prepare {path} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(rows: int) -> None:
    print("| format | rows | file, MiB | CPU time, s | memory, MiB |\n|---|---|---|---|---|")
    for count in rows, 10 * rows:
        with tempfile.TemporaryDirectory() as folder:
            # In another process, as a child's peak of memory starts at its parent's.
            subprocess.run([sys.executable, __file__, str(count), folder], check=True)
            for path in sorted(Path(folder).iterdir()):
                seconds, memory = measure(path)
                size = path.stat().st_size / 2**20
                print(f"| {path.suffix} | {count:,} | {size:.0f} | {seconds:.2f} | {memory:.0f} |")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        write_tables(sys.argv[2], int(sys.argv[1]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 300_000)
