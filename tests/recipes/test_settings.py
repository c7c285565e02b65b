import ast
import graphlib
import io
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from fastvision import recipes
from fastvision.cli import argument_parser, main
from fastvision.recipes import config, predicting, running, schedule, tables, targets
from fastvision.recipes.scores import Scores
from tests.recipes.common import table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_own_file(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    path.write_bytes("mine:\r\n  extends: resnet50_imagenet\r\n  weight-decay: 1e-3  # é\r\n".encode(encoding))
    settings = config.load("mine", path, {"gradient_accumulation": "2"})
    assert (settings.weight_decay, settings.momentum, schedule.accumulation_of(settings, 4)) == (0.001, 0.9, 2)
    assert schedule.accumulation_of(config.load(str(path)), 4) == 64


def test_an_ending_in_capitals(tmp_path):
    (tmp_path / "MINE.YAML").write_text("seed: 7")
    assert config.load(str(tmp_path / "MINE.YAML")).seed == 7


def test_a_name_that_the_terminal_cannot_show_ends_no_run(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal := io.BytesIO(), "ascii"))
    monkeypatch.setattr(running, "run", lambda _: print("café", flush=True))
    main(["train", "--config", "resnet8_folder"])
    assert terminal.getvalue() == b"caf\\xe9\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {sede: 1}", "Did you mean 'seed'"),
        ("a: {lr: 1}", "Did you mean 'learning_rate'"),
        ("a: {Epochs: 1}", "Did you mean 'num_epochs'"),
        ("a: {batch_size: 1}", "Did you mean 'micro_batch_size'"),
        ("a: {img_size: 1}", "Did you mean 'image_size'"),
        ("a: {mixup: 1}", "Did you mean 'mixup_alpha'"),
        ("a: {data_dir: x}", "Did you mean 'dataset_path'"),
        ("a: {extend: b}", "Did you mean 'extends'"),
        ("a: {xyzzy: 1}", "Unknown setting 'xyzzy'. There are framework"),
        ("a: {seed: 1, seed: 2}", "twice"),
        ("a: {num_epochs: 1, num-epochs: 2}", "twice"),
        ("a: {extends: a}", "'a'"),
        ("a: {seed: 1}\nb: {seed: 2}", "several recipes"),
    ],
)
def test_a_wrong_file(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        config.load(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("train --config a --epochs 3", "--num-epochs"),
        ("train --epochs 3", "--num-epochs"),
        ("train --config a --lr=0.1", "--learning-rate"),
        ("train --config a --learning_rate 0.1", "--learning-rate"),
        ("train --config a --batch-size 8", "--micro-batch-size"),
        ("train --config a --output x", "--output-dir"),
        ("train --config a --no-val", "--no-validation"),
        ("predict a b --bs 8", "--batch-size"),
    ],
)
def test_a_wrong_flag(capsys, line, flag):
    with pytest.raises(SystemExit) as raised:
        argument_parser().parse_args(line.split())
    assert raised.value.code == 2
    assert capsys.readouterr().err.endswith(f"did you mean {flag}?\n")


def test_event_periods(capsys):
    assert [schedule.period_of("logs", Fraction(text), 10, 6) for text in ("1", "5", "1/3", "0")] == [10, 2, 30, 60]
    assert "only at the end" in capsys.readouterr().out
    for text, period in (("3", 5), ("99", 1), ("0.33", 30)):
        with pytest.warns(UserWarning, match="does not fit"):
            assert schedule.period_of("logs", Fraction(text), 10, 6) == period


def test_learning_rates():
    def rates(**changes):
        settings = config.resolved({"num_epochs": 3, "warmup_epochs": 1, "learning_rate": 1, **changes})
        plan = schedule.Schedule.of(settings, 1, 64)
        return [plan.learning_rate(update) for update in range(plan.last)]

    assert rates() == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)
    assert rates(lr_schedule="stepped") == pytest.approx([0.5, 1, 1, 0.1, 0.1, 0.01])


@pytest.mark.parametrize("settings", [{"mixup_alpha": 1}, {"cutmix_alpha": 1}])
def test_a_mixed_target_is_its_images_share(settings):
    images, own_shares = np.stack([np.zeros((9, 9, 3), np.float32), np.ones((9, 9, 3), np.float32)]), []
    for seed in range(9):
        mixed, shares = targets.augmented(images, np.array([0, 1]), 2, config.resolved(settings), seed)
        np.testing.assert_allclose(mixed.mean((1, 2, 3)), shares[:, 1], atol=1e-6)
        own_shares.append(shares[0, 1])
    assert any(0.1 < share < 0.9 for share in own_shares)


def test_label_smoothing():
    _, smoothed = targets.augmented(np.zeros(1), np.array([0]), 2, config.resolved({"label_smoothing": 0.5}), 0)
    assert smoothed.tolist() == [[0.75, 0.25]]


def test_the_report_of_each_class(tmp_path):
    scores = Scores(*np.array([[1.0, 2, 0], [4, 2, 0], [3, 0, 0], [5, 0, 1]]))
    assert (scores.count, scores.loss, scores.accuracy) == (6, 0.5, 0.5)
    scores.save(tmp_path / "classes.csv", ["@a", "b", "c"])
    rows = [list(row.values()) for row in table(tmp_path / "classes.csv")]
    assert rows == [["'@a", "4", "0.75", "0.6"], ["b", "2", "0.0", ""], ["c", "0", "", "0.0"]]
    many = Scores(np.zeros(50), np.full(50, 50), np.arange(50)[::-1], np.full(50, 50))
    lines = many.table([f"class{number}" for number in range(50)]).splitlines()
    assert (len(lines), lines[1].split()[-1]) == (22, "class49")


def test_names_stay_text_in_a_workbook(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_SHEET_ROWS", 4)
    names = ["007", "=1+1", "3-4", "TRUE", "http://a.b", "猫"]
    predicting.save([predicting.Prediction(f"={name}", name, 0.5) for name in names], tmp_path / "out.XLSX")
    sheets = openpyxl.load_workbook(tmp_path / "out.XLSX")
    rows = [[(cell.value, cell.data_type) for cell in row] for sheet in sheets for row in sheet.iter_rows(2)]
    assert rows == [[(f"={name}", "s"), (name, "s"), (0.5, "n")] for name in names]


def test_a_class_that_looks_like_a_number_stays_plain_for_programs(tmp_path):
    names = ["0", "12", "3d", "007"]
    with pytest.warns(UserWarning, match=r"class 007 .*out\.xlsx"):
        predicting.save([predicting.Prediction("a.jpg", name, 0.5) for name in names], tmp_path / "out.csv")
    assert [row["class"] for row in table(tmp_path / "out.csv")] == names
    assert list(filter(tables.is_altered_by_spreadsheets, names)) == ["007"]


def test_recipes_use_public_names_and_import_in_one_direction():
    imports = {}
    for path in Path(recipes.__file__).parent.glob("*.py"):
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        names = {f"{node.module}.{alias.name}" for node in nodes for alias in node.names}
        ours = {name for name in names if name.startswith("fastvision.")}
        imports[path.stem] = {name.split(".")[2] for name in ours if name.startswith("fastvision.recipes.")}
        modules = {name.rpartition(".")[0].removeprefix("fastvision.") for name in ours}
        inner = {module for module in modules if "." in module and not module.startswith("recipes.")}
        assert inner <= {"datasets.folder", "train.tensorflow"}, path
        assert not [name for name in ours if "._" in name], path
    graphlib.TopologicalSorter(imports).prepare()  # raises for a cycle
