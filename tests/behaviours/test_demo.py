from collections import Counter
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pyarrow as pa
import pyarrow.compute as pc

from ml.demo import label, write_capture
from ml.pipeline.files import Scoring

END = datetime(2026, 3, 4, 12, tzinfo=UTC)


def test_the_demo_capture_gives_one_incident_for_each_attack_and_nothing_else(tmp_path):
    truth = write_capture(tmp_path / "demo.pcap", 1, END)
    scoring = Scoring([tmp_path / "demo.pcap"], slim=True)
    scored = label(pa.concat_tables(scoring), truth)

    assert not scoring.receipt.skipped
    assert 5000 < len(scored) < 20_000
    assert END - timedelta(minutes=2) < pc.max(scored["time"]).as_py() <= END
    assert not any(
        ip_address(host).is_global for side in ("src_ip", "dst_ip") for host in set(scored[side].to_pylist())
    )
    truth = [attack for attack in truth if attack.family != "download"]
    assert sorted(one.family for one in scoring.incidents) == sorted(attack.family for attack in truth)
    assert any("download of an executable" in one.evidence for one in scoring.incidents)
    pairs = Counter(zip(scored["label"].to_pylist(), scored["family"].to_pylist(), strict=True))
    assert all(pairs[attack.family, attack.family] == len(attack.openings) for attack in truth)
    assert sum(count for (name, family), count in pairs.items() if name == "Benign" and family != "benign") == 0
