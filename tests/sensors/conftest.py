import shutil

import pytest

from tests.serving import make_app


@pytest.fixture(scope="package")
def shared_app(tmp_path_factory):
    return make_app(tmp_path_factory.mktemp("sensors") / "data")


@pytest.fixture
def store(shared_app):
    """The app's context, with no sensors and no flows."""
    from app.store import files
    from app.store.database import db
    from app.store.tables import Preference, Run, Sensor

    with shared_app.app_context():
        yield shared_app
        db.session.rollback()
        for table in (Run, Sensor, Preference):
            db.session.execute(db.delete(table))
        db.session.commit()
        files.remove(*files.listed("pushes"))


@pytest.fixture(scope="package")
def add_trees(tmp_path_factory):
    """Stores a model that needs the pieces of flows, under a name."""
    from app.store.database import db
    from app.store.models import add_model
    from ml.flows.readers import read_flows
    from ml.models.archive import load_model, load_report, save_model
    from ml.training import train
    from tests.models.generated import quick
    from tests.synthetic import write_cicids

    folder = tmp_path_factory.mktemp("trees")
    path = folder / "trees.flowglass"
    trained = train(read_flows([write_cicids(folder / "flows.csv", 600)]), "generated", quick("trees"))
    save_model(trained.model, trained.report, path)

    def add(name):
        copy = shutil.copyfile(path, folder / "copy.flowglass")
        model = add_model(name, copy, load_model(path).manifest, load_report(path))
        db.session.commit()
        return model

    return add
