import csv

import numpy as np
import pytest
from pyarrow import parquet
from sklearn.metrics import roc_auc_score

import abreast
from abreast import InputError
from abreast.tasks.graphs import task
from tests.molecules import SMILES, binary_columns, save_table, splits

SMALL = {"hidden": 16, "layers": 2, "epochs": 2, "precision": "fp64"}


def trained(folder, columns, **options):
    table = save_table(folder / "train.csv", columns)
    return abreast.train("graphs", table, out=folder / "run", **SMALL | options)


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_esol_reaches_pygs_error(real_data, tmp_path):
    folder, recipe = real_data("ogbg_molesol"), {"hidden": 64, "epochs": 40}
    runs = [
        abreast.train("graphs", folder, out=tmp_path / str(s), seed=s, **recipe) for s in range(3)
    ]
    assert np.mean([run.summary["test"] for run in runs]) <= 1.13


def test_tox21_trains_on_all_its_tasks(real_data, tmp_path, capsys):
    options = {"on_bad_rows": "skip", "hidden": 32, "layers": 2, "epochs": 3, "batch_size": 64}
    run = abreast.train(
        "graphs", real_data("moleculenet/tox21.csv"), out=tmp_path / "run", **options
    )
    assert "Targets: 12 binary" in capsys.readouterr().err
    assert run.summary["test"] > 0.58
    rows = read_csv(run.predict(out=tmp_path / "p.csv"))
    assert (len(rows), len(rows[0]), sum(bool(row["error"]) for row in rows)) == (7831, 14, 8)


def test_every_new_row_gets_a_prediction_or_a_reason_in_order(tmp_path, monkeypatch):
    columns = binary_columns()
    run = trained(tmp_path, columns)
    known = read_csv(run.predict(out=tmp_path / "known.csv"))
    assert list(known[0]) == ["id", "task0", "task1", "task2", "error"]
    probabilities = np.array([[float(row[f"task{t}"]) for t in range(3)] for row in known])
    true = np.array([columns[f"task{t}"] for t in range(3)]).T
    pairs = [(y[y == y], p[y == y]) for y, p in zip(true[-8:].T, probabilities[-8:].T, strict=True)]
    assert np.mean([roc_auc_score(*pair) for pair in pairs]) == pytest.approx(run.summary["test"])

    (tmp_path / "new.csv").write_text(f"Name,Mol\n007,{SMILES[9]}\n\nb,C1C\nc,\nd,{SMILES[0]}\ne\n")
    monkeypatch.setattr(task, "PREDICTIONS_PER_PART", 2)
    for devices in ("cpu:1", "cpu:3"):
        options = {"smiles_column": "mol", "id_column": "name", "devices": devices}
        out = run.predict(tmp_path / "new.csv", out=tmp_path / "p.parquet", **options)
        table = parquet.read_table(out).to_pydict()
        assert table["id"] == ["007", "b", "c", "d", "e"]
        assert [error is None for error in table["error"]] == [True, False, False, True, False]
        expected = [pytest.approx(probabilities[row, 1], rel=1e-10) for row in (9, 0)]
        assert table["task1"] == [expected[0], None, None, expected[1], None]


def test_regression_is_reported_in_the_labels_units(tmp_path):
    values = np.array([5000.0 + 100 * len(smiles) for smiles in SMILES])
    run = trained(tmp_path, {"smiles": SMILES, "mass": values, "split": splits(68)}, metric="mae")
    predicted = np.array(
        [float(row["mass"]) for row in read_csv(run.predict(out=tmp_path / "p.csv"))]
    )
    assert np.abs(predicted - values)[-8:].mean() == pytest.approx(run.summary["test"])
    assert np.abs(predicted - values).mean() < 1000


def test_classes_are_memorised_predicted_by_name_and_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1" if "N" in s else "@oxygen" if "O" in s else "plain" for s in SMILES]
    columns = {
        "id": ["-5", "-x"] * 68,
        "smiles": SMILES * 2,
        "+kind": names * 2,
        "split": splits(136, 34, 34),
    }
    run = trained(tmp_path, columns, epochs=40, lr=0.01, dropout=0)
    rows = read_csv(run.predict(out=tmp_path / "p.csv"))
    assert [row["id"] for row in rows[:2]] == ["-5", "'-x"]
    assert {row["'+kind"] for row in rows} == {"'=1+1", "'@oxygen", "plain"}
    assert run.summary["test"] > 0.9

    # Other data is scored by the classes' names, even if it lacks one.
    kept = [i for i, name in enumerate(names) if name != "=1+1"]
    other = {
        "smiles": [SMILES[i] for i in kept],
        "+kind": [names[i] for i in kept],
        "split": splits(len(kept)),
    }
    expected = np.mean([rows[i]["'+kind"].lstrip("'") == names[i] for i in kept])
    assert run.evaluate(save_table(tmp_path / "other.csv", other), split="all")["score"] == expected


def test_a_skipped_task_is_named_and_an_undefined_metric_refused(tmp_path, capsys):
    columns = binary_columns()
    columns["task1"][-8:] = 0
    trained(tmp_path, columns)
    assert (
        'test split, rocauc skips targets without both classes: "task1"' in capsys.readouterr().err
    )
    for options, message in [
        ({}, "isn't defined on the test split"),
        ({"metric": "rmse"}, "doesn't suit"),
    ]:
        with pytest.raises(InputError, match=message):
            abreast.train(
                "graphs",
                tmp_path / "train.csv",
                out=tmp_path / "b",
                label_column="task1",
                **options,
            )
    assert not (tmp_path / "b").exists()


def test_a_model_from_an_ogb_folder_predicts_the_same_from_its_smiles(real_data, tmp_path):
    run = abreast.train("graphs", real_data("ogbg_molesol"), out=tmp_path / "run", **SMALL)
    table, name = (
        real_data("moleculenet/ESOL_delaney-processed.csv"),
        "measured log solubility in mols per litre",
    )
    outs = run.predict(out=tmp_path / "a.csv"), run.predict(table, out=tmp_path / "b.csv")
    stored, parsed = (np.array([float(row[name]) for row in read_csv(out)]) for out in outs)
    assert np.isclose(stored, parsed).mean() > 0.95  # OGB's files come from an older RDKit


def test_an_external_table_is_scored_whole_however_small_and_empty_rows_keep_their_place(tmp_path):
    run = trained(tmp_path, {"smiles": SMILES, "y": np.linspace(0, 9, 68), "split": splits(68)})
    (tmp_path / "new.csv").write_text("mol,value\nCCO,1.5\n,\nC1,2\nCCC,4\n")
    rows = read_csv(run.predict(tmp_path / "new.csv", out=tmp_path / "p.csv", smiles_column="mol"))
    assert [bool(row["error"]) for row in rows] == [False, True, True, False]
    options = {
        "smiles_column": "mol",
        "label_column": "value",
        "on_bad_rows": "skip",
        "metric": "mae",
    }
    score = run.evaluate(tmp_path / "new.csv", split="all", **options)["score"]
    assert score == pytest.approx(
        (abs(float(rows[0]["y"]) - 1.5) + abs(float(rows[3]["y"]) - 4)) / 2
    )
