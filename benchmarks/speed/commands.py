"""The file commands as whole processes, beside their peers."""

import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from benchmarks.meter_traffic import write_capture
from benchmarks.recipes_large import write_large
from benchmarks.speed.inputs import PACKETS, ROWS, Inputs
from benchmarks.speed.timing import FLOWGLASS, heading, in_turn, peer, row, run

Command = Sequence[object]
TRAINING_ROWS = (2_400, 24_000)


def scoring(inputs: Inputs, flows: object, model: object = None) -> Command:
    out = inputs.folder / "scored"
    return [
        FLOWGLASS,
        "score",
        flows,
        "--model",
        model or inputs.model,
        "--out",
        f"{out}.parquet",
        "--incidents",
        f"{out}.jsonl",
    ]


def training_table(inputs: Inputs, rows: int) -> object:
    if not (path := inputs.folder / f"train-{rows}.csv").exists():
        write_large(inputs.sample("train"), path, rows)
    return path


def peers(inputs: Inputs) -> None:
    small, large, capture = inputs.table(ROWS[0]), inputs.table(ROWS[-1]), inputs.capture(PACKETS[-1])
    heading("Commands beside their peers", "Work", "Flowglass", "Peer", "Peer's cost", "Ratio")

    def as_long(work: str, command: Command, name: str, other: Command) -> None:
        ours, theirs = in_turn(command, other, enough=20)
        ratio = ours.seconds / theirs.seconds
        row(work, ours, name, theirs, f"{ratio:.1f} times as long")

    def as_fast(work: str, command: Command, name: str, other: Command) -> None:
        # With fewer than three turns, a single slow one would move the median.
        ours, theirs = in_turn(command, other, enough=120)
        ratio = theirs.seconds / ours.seconds
        row(work, ours, name, theirs, f"{ratio:.1f} times as fast")

    million, script = "`score`, a million rows", peer("score", large, inputs.booster, inputs.folder / "peer.parquet")
    as_long(million, scoring(inputs, large), "`pandas.read_csv`", peer("read", large))
    plain = inputs.unlabelled_table(ROWS[-1])
    as_long(f"{million}, unlabelled, four decimals", scoring(inputs, plain), "`pandas.read_csv`", peer("read", plain))
    as_fast(million, scoring(inputs, large), "pandas and LightGBM", script)
    meter = peer("nfstream", capture, python=inputs.nfstream)
    as_fast("`score`, two million packets", scoring(inputs, capture), "NFStream, flows alone", meter)
    as_long("`inspect`, 100 rows", [FLOWGLASS, "inspect", small], "`import pandas`", peer("imports"))
    as_long("`score`, 100 rows", scoring(inputs, small), "`import pandas`", peer("imports"))


def memory(inputs: Inputs) -> None:
    heading("Memory on long inputs", "`score` on", "Model", "Cost")
    table, capture = inputs.folder / "long.csv", inputs.folder / "long.pcap"
    with table.open("wb") as long:
        for _ in range(10):
            with inputs.table(ROWS[-1]).open("rb") as part:
                if long.tell():
                    part.readline()
                shutil.copyfileobj(part, long)
    write_capture(capture, "site", 10 * PACKETS[-1], snap_length=54)
    rows, packets = f"{10 * ROWS[-1]:,} rows", f"The headers of {10 * PACKETS[-1]:,} packets"
    for name, path, kind, model in (
        (rows, table, "The default", inputs.model),
        (packets, capture, "The default", inputs.model),
        (packets, capture, "`sequence`, with windows and host context", inputs.remembering_model),
    ):
        cost = run(*scoring(inputs, path, model))
        row(name, kind, cost)
    table.unlink()
    capture.unlink()


def growth(inputs: Inputs) -> None:
    columns = ("Start-up", "A tenth", "Full size", "Growth in time, memory", "A second", "Peer at a tenth")
    heading("Every command, at three sizes", "Command", "Full size is", *columns)
    model, booster, out = inputs.model, inputs.booster, inputs.folder / "out"

    def feature(
        name: str,
        kind: tuple[str, Callable[[int], object], Sequence[int]],
        words: Callable[[object], Command],
        other: tuple[str, Callable[[object], Command]] | None = None,
        enough: float = 4,
    ) -> None:
        unit, make, (*least, tenth, full) = kind
        start = in_turn([FLOWGLASS, *words(make(least[0]))])[0] if least else "-"
        others = [other[1](make(tenth))] if other else []
        middle, *theirs = in_turn([FLOWGLASS, *words(make(tenth))], *others, enough=enough)
        large = run(FLOWGLASS, *words(make(full)))
        grown = f"{large.seconds / middle.seconds:.1f}, {large.megabytes / middle.megabytes:.1f}"
        beside = f"{other[0]}: {theirs[0]}" if other else "-"
        row(f"`{name}`", f"{full:,} {unit}", start, middle, large, grown, f"{full / large.seconds:,.0f}", beside)

    tables, captures = ("rows", inputs.table, ROWS), ("packets", inputs.capture, PACKETS)
    long, lessons = ("rows", inputs.table, ROWS[1:]), ("rows", partial(training_table, inputs), TRAINING_ROWS)
    meter = ("NFStream", partial(peer, "nfstream", python=inputs.nfstream))
    trees = ("LightGBM", lambda flows: peer("train", flows, out))
    feature("inspect", tables, lambda flows: ["inspect", flows], ("pandas", partial(peer, "read")))
    feature("flows", captures, lambda flows: ["flows", flows, "--out", f"{out}.parquet"], meter)
    feature("score", captures, lambda flows: ["score", flows, "--out", f"{out}.parquet"], meter)
    feature("score --model", captures, lambda flows: scoring(inputs, flows)[1:], meter)
    script = ("LightGBM", lambda flows: peer("score", flows, booster, out))
    feature("score --model", tables, lambda flows: scoring(inputs, flows)[1:], script)
    script = ("LightGBM", lambda flows: peer("evaluate", flows, booster))
    feature("evaluate", tables, lambda flows: ["evaluate", model, flows], script)
    for method in ("shap", "lime"):
        words = partial(lambda method, flows: ["explain", model, flows, "--row", 0, "--method", method], method)
        script = (method, partial(lambda method, flows: peer(method, flows, booster), method))
        feature(f"explain --method {method}", tables, words, script)
    feature("adapt recalibrate", long, lambda flows: ["adapt", "recalibrate", model, flows, "--out", out])
    # It writes over no file, so each run needs a new name.
    names = (f"{out}-{time.time_ns()}.csv" for _ in count())
    feature("adapt propose", long, lambda flows: ["adapt", "propose", model, flows, "--out", next(names)], enough=0)
    feature("adapt drift", long, lambda flows: ["adapt", "drift", model, flows])
    feature("select", lessons, lambda flows: ["select", flows], ("scikit-learn", partial(peer, "select")))
    feature("train --recipe trees", lessons, lambda flows: ["train", flows, "--recipe", "trees", "--out", out], trees)
    # A study resumes in a folder that it has used.
    study = ["study", "compare", "--recipes", "trees", "--baselines", "random-forest", "--folds", 2, "--out"]
    feature("study compare", lessons, lambda flows: [*study, f"{out}-{time.time_ns()}", flows], enough=0)
    feature("train", lessons, lambda flows: ["train", flows, "--out", out], trees)
