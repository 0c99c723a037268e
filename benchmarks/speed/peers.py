"""What someone would write without Flowglass. Each runs as `peers.py NAME ARGUMENTS`, with its own imports."""

import sys


def imports():
    import pandas  # noqa: F401


def read(flows):
    import pandas as pd

    return pd.read_csv(flows)


def _features(frame):
    return frame.drop(columns="Label").replace([float("inf"), -float("inf")], float("nan")).to_numpy("float32")


def _booster(model):
    import lightgbm

    return lightgbm.Booster(model_file=model)


def train(flows, model):
    import lightgbm

    frame = read(flows)
    trees = lightgbm.LGBMClassifier(n_estimators=150, class_weight="balanced", reg_lambda=1, verbosity=-1)
    trees.fit(_features(frame), frame["Label"]).booster_.save_model(model)


def score(flows, model, out):
    frame = read(flows)
    chances = _booster(model).predict(_features(frame))
    frame[["Destination Port", "Label"]].assign(family=chances.argmax(1), score=chances.max(1)).to_parquet(out)


def evaluate(flows, model):
    from sklearn.metrics import classification_report

    frame = read(flows)
    found = _booster(model).predict(_features(frame)).argmax(1)
    print(classification_report(frame["Label"].astype("category").cat.codes, found))


def select(flows):
    from sklearn.ensemble import RandomForestClassifier

    frame = read(flows)
    forest = RandomForestClassifier(300, max_depth=20, n_jobs=-1).fit(_features(frame), frame["Label"])
    print(forest.feature_importances_)


def shap(flows, model):
    from shap import TreeExplainer

    print(TreeExplainer(_booster(model)).shap_values(_features(read(flows))[:1]))


def lime(flows, model):
    import numpy as np
    from lime.lime_tabular import LimeTabularExplainer

    features = np.nan_to_num(_features(read(flows)))
    print(LimeTabularExplainer(features[:2_000]).explain_instance(features[0], _booster(model).predict).as_list())


def read_logs(folder):
    from pathlib import Path

    import pandas as pd

    for log in Path(folder).iterdir():
        pd.read_csv(log, sep="\t", skiprows=8, header=None, quoting=3, low_memory=False)


def dissecting_nfstream(capture):
    nfstream(capture, dissections=20)


def nfstream(capture, dissections=0):
    """It only counts its flows: writing them would slow it further."""
    from nfstream import NFStreamer

    print(sum(1 for _ in NFStreamer(source=capture, statistical_analysis=True, n_dissections=dissections)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
