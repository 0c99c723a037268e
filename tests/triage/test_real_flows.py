import pandas as pd

from ml.flows.readers import read_flows
from ml.flows.table import BENIGN
from ml.models.train_options import TrainOptions
from ml.pipeline.files import Scoring
from ml.training import train


def test_later_attacks_fold_into_few_incidents_that_name_family_attacker_and_victim(reference, tmp_path):
    rows = pd.read_csv(reference / "cicids2017" / "corrected-with-hosts.csv.gz", dtype=str, keep_default_na=False)
    classes = rows.groupby("Label")["Label"]
    earlier = classes.cumcount() < 0.6 * classes.transform("size")
    rows[earlier].to_csv(tmp_path / "earlier.csv", index=False)
    rows[~earlier].drop(columns=["Label", "Attempted Category"]).to_csv(tmp_path / "later.csv", index=False)

    model = train(read_flows([tmp_path / "earlier.csv"]), "earlier", TrainOptions(recipe="trees")).model
    scoring = Scoring([tmp_path / "later.csv"], model=model.scorer())
    alerts = sum(batch["alert"].to_numpy().sum() for batch in scoring)
    assert 100 * len(scoring.incidents) <= alerts

    attacks = {name: own for name, own in rows[~earlier].groupby("Label") if len(own) >= 50 and name.lower() != BENIGN}
    assert len(attacks) == 10
    for name, own in attacks.items():
        attacker, victim = own["Src IP"].mode()[0], own["Dst IP"].mode()[0]
        assert any(
            incident.family == name and attacker in incident.sources and victim in incident.targets
            for incident in scoring.incidents
        ), name
