"""What holds for any detector, however many there are."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ml.detection.behaviours import port_scan
from ml.detection.contract import Detector, DetectorSettings
from ml.detection.policy import PAIR, IncidentPolicy
from ml.detection.registry import DETECTORS
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import Rule, WindowSpec, by
from ml.detection.settings import settings_model
from ml.detection.techniques import TECHNIQUES, class_technique
from ml.flows.labels import GROUPS, OTHER, group_of
from tests.behaviours.attacks import ATTACKER, VICTIM
from tests.behaviours.test_live import Replay, scan
from tests.behaviours.traffic import UNANSWERED, flows, score


def policy(family):
    return IncidentPolicy(family, OTHER, None, PAIR, lambda facts: family, lambda facts: "low")


def on_port(port):
    rule = Rule(lambda records: records["port"] == port, by("src"), (WindowSpec(5, 600),), ())
    return rule_detector(f"port_{port}", DetectorSettings, policy(f"port {port}"), lambda _: [rule] * 5)


def file_incidents(table, behaviours):
    return score(table, behaviours=behaviours)[1]


def live_incidents(table, behaviours):
    return [reports[-1][1] for reports in Replay(table, step=5, behaviours=behaviours).reports.values()]


@pytest.fixture(params=[file_incidents, live_incidents])
def found_by(request, monkeypatch):
    def found(detectors, table):
        monkeypatch.setattr("ml.pipeline.core.DETECTORS", tuple(detectors))
        return Counter((one.family, one.flows) for one in request.param(table, settings_model(detectors)()))

    return found


def test_forty_detectors_each_count_an_open_flow_once(found_by):
    table = flows(np.arange(400) / 40, ATTACKER, VICTIM, np.arange(400) % 40, duration=20.0)
    assert found_by([on_port(port) for port in range(40)], table) == {(f"port {port}", 10): 1 for port in range(40)}


def test_a_flow_joins_the_incident_of_every_detector_that_is_no_rival(found_by):
    def start(detector, _):
        return lambda traffic: [detector.finding(traffic.flows.compress(traffic.flows["port"] <= 30), 0.9)]

    listed, rival = Detector("listed", policy("listed"), start=start), replace(port_scan.DETECTOR, id="rival")
    rival = replace(rival, policy=policy("rival"))
    found = found_by([listed, port_scan.DETECTOR, rival], scan(**UNANSWERED))
    assert found == {("listed", 30): 1, ("port scan", 100): 1}


@pytest.mark.parametrize("detector", DETECTORS, ids=lambda detector: detector.id)
def test_a_detector_declares_its_threat_technique_and_settings(detector):
    assert detector.policy.group in GROUPS
    assert detector.policy.technique in TECHNIQUES
    assert detector.settings.model_config["title"]
    assert detector.settings.__doc__


@pytest.mark.parametrize(
    ("family", "technique"),
    [
        *{"SSH-Patator": "T1110.001", "Web Attack - Brute Force": "T1110.001", "DoS Hulk": "T1499.002"}.items(),
        *{"DDoS": "T1498.001", "DoS": "T1499", "Web Attack - XSS": "T1190", "Bot": "T1071.001"}.items(),
        *{"Backdoor": "T1071", "Generic": None, "unknown": None, "slow exfiltration": None}.items(),
    ],
)
def test_a_models_class_has_the_technique_of_its_published_name_or_its_group(family, technique):
    assert class_technique(family, group_of(family)) == technique
