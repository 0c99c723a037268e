"""The demo's files stay marked, however they come in."""

from app.store.tables import Dataset
from ml.flows.readers import read_flows
from ml.flows.receipt import SYNTHETIC_FILES
from ml.flows.storage import write_table
from ml.models.train_options import TrainOptions
from ml.runtime.progress import Progress
from ml.training import train
from tests.synthetic import write_cicids


def test_the_demos_files_mark_their_dataset_and_a_model_trained_outside_the_site(desk, tmp_path):
    real, demo = write_cicids(tmp_path / "flows.csv", 600), tmp_path / SYNTHETIC_FILES[1]
    write_table(read_flows([real]), demo)
    assert [desk.rows(Dataset, id=desk.upload(path))[0].synthetic for path in (real, demo)] == [False, True]
    assert not read_flows([demo, real]).receipt.synthetic
    assert train(read_flows([demo]), "demo", TrainOptions(recipe="trees"), Progress()).model.manifest.synthetic
