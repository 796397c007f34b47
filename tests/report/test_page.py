import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wasserstein_distance

import mgtl_tf
from mgtl_tf.report import evidence
from tests.helpers import QUICK, clicks, prepared

HOSTILE = "<script>$\\x{</td>"


@pytest.mark.slow
def test_the_page_names_the_dropped_segment_and_keeps_cells_as_text():
    def rows(count, seed, **options):
        frame = clicks(count, seed, **options).assign(secret="hush")
        return frame.assign(**{"<b>town": np.where(np.arange(count) % 2, HOSTILE, "Oslo")})

    source = pd.concat([rows(3000, 0)[::2], rows(3000, 2, invert=True)[1::2]])
    params = [*QUICK, "Report.group_column='<b>town'", "Columns.ignore=['secret']"]
    page = mgtl_tf.train(source, rows(1000, 1), gin_params=params).report.read_text()
    assert re.search(r"&lt;b&gt;town is &lt;script&gt;\S+: 50% of the rows; their labels run", page)
    assert "AUC within each &lt;b&gt;town" in page
    assert not any(text in page for text in ("<script", "<b>town", "hush", "http:", "https:"))
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    texts = ["".join(ElementTree.fromstring(base64.b64decode(p)).itertext()) for p in pictures]
    assert len(pictures) == 5
    assert HOSTILE in texts[-2]
    assert not re.search(
        "(?i)mgtl|selector|discrimin|wasserstein|reward", re.sub('src="[^"]*', "", page)
    )
    for row in ("this model", "all source rows", "target rows alone", "always guessing"):
        assert row in page


def test_distances_are_wassersteins():
    data, _ = prepared()
    groups = {"source": data.source.sample(3000).ids, "target": data.target.sample(3000).ids}
    age = evidence.shifts(data.preprocessor, groups)[0]
    expected = wasserstein_distance(groups["source"][:, 0], groups["target"][:, 0])
    assert age.name == "age"
    assert age.distances["source"] == pytest.approx(
        expected / (data.preprocessor.fields[0].size - 1)
    )
