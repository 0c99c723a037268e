"""Times every reader on a file made by repeating a reference sample, each run in a fresh process.

python benchmarks/readers.py                  # every reader, and pandas.read_csv on the CICIDS2017 files
python benchmarks/readers.py --only cicids2017-79 --rows 10000000 --repeats 1 --no-pandas
"""

import argparse
import gzip
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import openpyxl
import pandas as pd

from ml.flows.readers import read_flows
from tests.readers.sources import SOURCES, made_up
from tests.readers.traffic_logs import LOGS

DATA = Path(os.environ.get("FLOWGLASS_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
# Name: the sample, its lines of header and its lines of footer.
SAMPLES = {
    "cicids2017-79": ("cicids2017/train.csv.gz", 1, 0),
    "cicids2017-85": ("tables/cicids2017-85-columns.csv", 1, 0),
    "corrected": ("cicids2017/corrected-with-hosts.csv.gz", 1, 0),
    "cse-cic-ids2018": ("tables/cse-cic-ids2018.csv", 1, 0),
    "cicddos2019": ("tables/cicddos2019.csv", 1, 0),
    "cicflowmeter-4": ("captures/parity/slowloris.pcap_Flow.csv", 1, 0),
    "python-port": ("tables/python-cicflowmeter.csv", 1, 0),
    "unsw-official": ("unsw-nb15/train.csv", 1, 0),
    "unsw-raw": ("unsw-nb15/ordered-1.csv", 1, 0),
    "netflow": ("tables/nf-cse-cic-ids2018-v2.csv", 1, 0),
    "nfdump": ("logs/nfdump.csv", 1, 3),
    "zeek-iot23": ("logs/zeek-iot23-34-1.conn.log.labeled", 8, 1),
    "zeek-json": ("logs/zeek-json-mixed.conn.log", 0, 0),
    "suricata": ("logs/suricata-eve.json", 0, 0),
    "argus": ("logs/argus-comma.binetflow", 1, 0),
    "ciciot2023": ("tables/ciciot2023-format-only.csv", 1, 0),
}
GENERATED = ("h23q", "flowglass")
TRAFFIC_LOGS = ("aws", "azure nsg", "gcp", "fortigate", "panos", "ecs hits", "kibana", "suricata netflow")
CONVERTED = ("parquet", "excel")
WORKBOOK_ROWS = 10_000


def make(name: str, rows: int, path: Path) -> None:
    if name in CONVERTED:
        make("cicids2017-79", rows if name == "parquet" else min(rows, WORKBOOK_ROWS), path)
        frame = pd.read_csv(path)
        if name == "parquet":
            frame.to_parquet(path)
            return
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [frame.columns, *frame.replace(float("inf"), 0).fillna(0).itertuples(index=False)]:
            sheet.append(list(row))
        book.save(path)
        return
    if name in TRAFFIC_LOGS:
        log, flows = LOGS[name], made_up(5_000)
        text = log.text(flows).removeprefix(log.header)
        with path.open("w") as file:
            file.write(log.header)
            # Each copy has another server, or its records would be joined to those of the first.
            for copy in range(max(rows // len(log.lines(flows)), 1)):
                file.write(text.replace("192.0.2.9", f"192.{copy // 256}.{copy % 256}.9"))
        return
    if name in GENERATED:
        data, header, footer = SOURCES[name].text(made_up(20_000)).encode(), 1, 0
    else:
        sample, header, footer = SAMPLES[name]
        data = (DATA / sample).read_bytes()
    lines = [line + b"\n" for line in (gzip.decompress(data) if data[0] == 0x1F else data).splitlines()]
    with path.open("wb") as file:
        file.writelines(lines[:header])
        file.writelines(islice(cycle(lines[header : len(lines) - footer]), rows))


def run(path: Path, with_pandas: bool) -> tuple[float, float, int, int]:
    """Seconds, CPU seconds, records and peak MiB, with the libraries already loaded."""
    import_module("ml.flows.readers.stream")
    start, cpu = time.perf_counter(), time.process_time()
    if with_pandas:
        records = len(pd.read_csv(path))
    else:
        stream = read_flows([path])
        records = sum(batch.num_rows for batch in stream) + stream.receipt.joined + stream.receipt.skipped.total()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return time.perf_counter() - start, time.process_time() - cpu, records, peak


def main() -> None:
    names = [*SAMPLES, *GENERATED, *TRAFFIC_LOGS, *CONVERTED]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="The quickest run is reported.")
    parser.add_argument("--no-pandas", action="store_true")
    arguments = parser.parse_args()
    print(f"{'':24} {'records':>11} {'s':>7} {'CPU s':>7} {'records/s':>11} {'peak MiB':>9}")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        path = Path(folder, "flows")
        for name in arguments.only:
            pool.submit(make, name, arguments.rows, path).result()
            for with_pandas in (False, True)[: 1 + (name.startswith("cicids2017") and not arguments.no_pandas)]:
                runs = [pool.submit(run, path, with_pandas).result() for _ in range(arguments.repeats)]
                seconds, cpu, records, peak = min(runs)
                title = "  pandas.read_csv" if with_pandas else name
                print(
                    f"{title:24} {records:11,} {seconds:7.2f} {cpu:7.2f} {records / seconds:11,.0f} {peak:9}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
