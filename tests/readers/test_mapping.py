"""Any other table."""

import pytest
from pydantic import ValidationError

from ml.errors import InputError
from ml.flows.labels import DOS, OTHER
from ml.flows.model_inputs import input_columns
from ml.flows.readers import ReadOptions
from ml.flows.readers.mapping_preview import Mapping, NeedsMapping, preview
from ml.flows.storage import write_table
from ml.flows.table import BENIGN
from tests.readers.sources import EVERYTHING, FLOWS, as_csv, read

ROLES = {
    "Nr": "ignore", "Seen": "time", "Client IP": "src_ip", "clientPort": "src_port", "Server Address": "dst_ip",
    "server_port": "dst_port", "Proto": "protocol", "Duration (ms)": "duration", "packets_sent": "src_packets",
    "packets_received": "dst_packets", "octets_sent": "src_bytes", "bytes_received": "dst_bytes", "Gateway": "ignore",
    "Entropy": "feature", "App": "category", "is_attack": "ignore", "Kind": "label",
}  # fmt: skip
KINDS = ["normal", "SYN flood", "Zéro-day", "background"]
ROWS = [list(ROLES)] + [
    [
        *(place, f"{f.time:%Y-%m-%d %H:%M:%S}", f.src_ip, f.src_port, f.dst_ip, f.dst_port, f.name, f.duration * 1000),
        *(f.src_packets, f.dst_packets, f.sized("src"), f.dst_bytes, "10.9.9.9", f.duration / 7, "Web"),
        *(int(f.attack), KINDS[place % 4]),
    ]
    for place, f in enumerate(FLOWS)
]


def test_an_unknown_table_asks_for_a_mapping(saved):
    with pytest.raises(NeedsMapping, match=r"Nr, Seen.*--mapping"):
        read(saved(as_csv(ROWS)))


def test_the_proposal_reads_the_table_in_true_units(saved, tmp_path):
    path = saved(("Firewall export\n\n" + as_csv(ROWS, ";")).encode("cp1252"))
    seen = preview([path])
    assert {column.name: column.role for column in seen.columns} == ROLES
    assert (seen.labels, seen.benign) == (dict.fromkeys(KINDS, 3), ["normal"])
    options = ReadOptions.model_validate_json(ReadOptions(mapping=seen.mapping).model_dump_json())
    table, receipt = read(path, mapping=options.mapping)
    for name in EVERYTHING:
        assert table[name].to_pylist() == [getattr(flow, name) for flow in FLOWS], name
    assert receipt.groups == dict(zip(KINDS, [BENIGN, DOS, OTHER, None], strict=True))
    assert [name for name in input_columns(table.schema, "native") if ":" in name] == ["table:app", "table:entropy"]
    write_table([table], tmp_path / "kept.csv")
    assert read(tmp_path / "kept.csv")[0] == table


def test_a_saved_mapping_fits_the_next_file(saved):
    first = saved(as_csv(ROWS))
    second = saved(as_csv(row[::-1] for row in [[name.upper() for name in ROWS[0]], *ROWS[1:]]))
    mapping = preview([first]).mapping
    assert preview([second]).signature == mapping.signature != preview([saved(as_csv(r[1:] for r in ROWS))]).signature
    table, _ = read(first, mapping=mapping)
    assert read(second, mapping=mapping)[0] == table
    assert read(saved(as_csv(row[:-2] for row in ROWS)), mapping=mapping)[0] == table.drop_columns(["label", "group"])
    with pytest.raises(InputError, match=r"lacks columns that the mapping names \(Seen\)"):
        read(saved(as_csv(row[2:] for row in ROWS)), mapping=mapping)


def test_numbered_labels_mean_nothing_until_the_benign_one_is_named(saved):
    path = saved("0.5,3,0\n0.25,9,1.0\n0.75,4,1\n")
    columns = {"column 1": {"role": "feature"}, "column 3": {"role": "label"}}
    assert read(path, mapping={"columns": columns})[1].groups == {"0": None, "1": None}
    assert read(path, mapping={"columns": columns, "benign": ["0"]})[1].groups == {"0": BENIGN, "1": OTHER}


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"a": {"role": "time"}, "b": {"role": "time"}}, "only one column"),
        ({"a": {"role": "duration"}}, "unit of duration"),
        ({"a": {"role": "label"}}, "at least one column"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(columns, problem):
    with pytest.raises(ValidationError, match=problem):
        Mapping(columns=columns)
