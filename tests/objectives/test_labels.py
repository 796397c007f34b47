"""Labels of classes and numbers, as people write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mgtl_tf import UserError
from mgtl_tf.objectives.calibration import Calibration
from tests.helpers import clicks, prepared


def labelled(values, rows=300, seed=0):
    return clicks(rows, seed).assign(label=np.resize(np.array(values, object), rows))


def data_of(source, target, objective, params=()):
    return prepared(params, source=source, target=target, objective=objective)[0]


def test_a_label_that_is_not_binary_is_told_of_the_flag():
    for values in (["cat", "dog", "owl"], [0, 1, 2], [3.5, 7.25, 1.0]):
        with pytest.raises(UserError, match="--objective=classes or --objective=number"):
            data_of(labelled(values), labelled(values, seed=1), "binary")


@pytest.mark.parametrize(
    ("source", "target", "classes"),
    [
        (["cat", "DOG ", "owl", ""], ["Cat", "Dog", "Dog", "dog"], ["Cat", "Dog", "owl"]),
        ([1.0, 2.0, 10.0], ["1.0", " 2", "10"], ["1", "2", "10"]),
        ([7, 12, 100], ["007", "012", "100"], ["007", "012", "100"]),
        ([1000001, 1000002], [1000001, 1000002], ["1000001", "1000002"]),
        (["None", "Mild", "Severe"], ["None", "Mild"], ["Mild", "None", "Severe"]),
        (["entailment", "neutral", "-"], ["entails", "neutral"], ["entails", "neutral"]),
    ],
)
def test_spellings_of_a_class_are_one_class(source, target, classes):
    data = data_of(labelled(source), labelled(target, seed=1), "classes")
    assert data.objective.classes == classes


@pytest.mark.parametrize("values", [[False, True], [-1, 3], [0.5, 2.0], ["007", "012"], ["a", "b"]])
def test_a_predicted_class_is_typed_as_the_label_is(values):
    objective = data_of(labelled(values), labelled(values, seed=1), "classes").objective
    predicted = (
        objective.output_layer(Calibration.none(2))(np.eye(2))["prediction"].numpy().tolist()
    )
    predicted = [one.decode() if isinstance(one, bytes) else one for one in predicted]
    assert list(map(repr, predicted)) == list(map(repr, values))


def test_numbers_are_read_with_their_currency_and_decimal_mark():
    cells = ["1.200,50 €", "-1,00 €", "7,25 €", "", "on request"]
    for name, seed in (("source", 0), ("target", 1)):
        labelled(cells, seed=seed).to_csv(f"{name}.csv", sep=";", index=False)
    data = data_of(
        Path("source.csv"), Path("target.csv"), "number", ["Labels.dropped=['on request']"]
    )
    assert set(data.source.sample(300).label.tolist()) == {1200.5, -1, 7.25}
    assert "Dropped 120 source rows" in " ".join(data.notes)


@pytest.mark.parametrize(
    ("values", "objective", "params", "message"),
    [
        ([1.5, "soon", 2.5], "number", [], "holds 'soon'.*Labels.dropped"),
        ([1.5, np.inf, 2.5], "number", [], "is infinite"),
        ([4.0], "number", [], "Every label is the same"),
        (["a"], "classes", [], "Every label is the same"),
        (np.arange(1200) / 7, "classes", [], "over 1,000 classes.*--objective=number"),
        ([1, 2, 3], "classes", ["Labels.positive=[3]"], "for a binary label"),
    ],
)
def test_a_bad_label_is_refused(values, objective, params, message):
    with pytest.raises(UserError, match=message):
        data_of(labelled(values, 1200), labelled(values, 1200, seed=1), objective, params)


def test_domains_that_name_their_classes_differently_are_refused():
    with pytest.raises(UserError, match="share no class"):
        data_of(labelled([0, 1, 2]), labelled(["a", "b", "c"], seed=1), "classes")


@pytest.mark.parametrize("objective", ["classes", "number"])
def test_a_whole_log_as_the_source_loses_its_copies_of_the_target(objective):
    target, others = labelled([-1, 2, 5, 7], 500, 1), labelled([-1, 2, 5, 7], 1000)
    assert len(data_of(pd.concat([others, target]), target, objective).source) == 1000
