"""Inputs, outputs and run folders in a real S3 server, on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import s3fs
from upath import UPath

import mgtl_tf
from mgtl_tf import UserError
from mgtl_tf.data.io.files import Files
from mgtl_tf.runs import remote
from tests.helpers import clicks, quickly

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS, which .ci/run installs"),
]
KEY, SECRET = "made-up-key", "made-up-secret"
TABLES = {"source": "s3://shop/log", "target": "s3://shop/target.csv.gz"}


def free_ports(count):
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{end}" for part in parts for end in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder}
    flags |= {"s3.config": folder / "users.json", "s3.port.iceberg": 0, "master.telemetry": "false"}
    flags |= {"master.volumeSizeLimitMB": 64, "volume.max": 32, "volume.minFreeSpace": 0}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server,
        contextlib.ExitStack() as held,
        pytest.MonkeyPatch.context() as patch,
    ):
        held.callback(server.kill)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        for _ in range(120):
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                break
            time.sleep(0.5)
        (root := UPath("s3://shop/")).fs.mkdir("shop")
        for day in range(2):
            (root / f"log/day={day}/part.parquet").write_bytes(clicks(400, day).to_parquet())
        (root / "log/_SUCCESS").write_bytes(b"done")
        clicks(500, 2).to_csv(TABLES["target"], index=False)
        yield root


@pytest.fixture(scope="module")
def run(bucket, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("work")):
        return quickly("shared", **TABLES, run_dir="s3://shop/runs/first")


def rows_of(path):
    return pd.concat(chunk.table.to_pandas() for chunk in Files(str(path)).chunks())


def test_folders_globs_and_archives_read_as_their_local_copies(bucket):
    with zipfile.ZipFile("rows.zip", "w") as archive:
        archive.writestr("a.csv", clicks(50, 0).to_csv(index=False, sep=";"))
    bucket.fs.put_file("rows.zip", "shop/rows.zip")
    bucket.fs.get("shop/log", "log", recursive=True)
    for name in ("log", "log/day=*/*.parquet", "log/**/*.parquet", "rows.zip"):
        pd.testing.assert_frame_equal(rows_of(f"s3://shop/{name}"), rows_of(name))
        assert Files(f"s3://shop/{name}").fingerprint() == Files(name).fingerprint()
    assert set(rows_of("s3://shop/log").day) == {"0", "1"}


def test_a_file_that_is_replaced_while_it_is_read_is_noticed(bucket):
    (path := bucket / "changing/a.csv").write_text("a,b\n1,2\n")
    next(chunks := Files("s3://shop/changing").chunks())
    s3fs.S3FileSystem(skip_instance_cache=True).pipe(path.path, b"a,b\n1,2\n3,4\n")
    with pytest.raises(UserError, match="changed while it was being read"):
        list(chunks)


def test_a_run_opens_from_the_bucket_alone_and_scores_into_it(run, bucket):
    opened = mgtl_tf.load("s3://shop/runs/first")
    assert str(opened.export_dir) == "s3://shop/runs/first/export/1"
    assert opened.predict(TABLES["target"], "s3://shop/out/scored.parquet") == 500
    scored = pd.read_parquet("s3://shop/out/scored.parquet")
    np.testing.assert_allclose(scored.probability, run.predict(clicks(500, 2)).probability)
    figures = opened.evaluate(clicks(300, 3), output="s3://shop/out/figures.json")
    assert json.loads((bucket / "out/figures.json").read_text())["notes"] == figures["notes"]
    assert list(Path().iterdir()) == []


def test_no_credential_reaches_the_run_folder(run):
    files = [path.read_bytes() for path in run.path.rglob("*") if path.is_file()]
    assert len(files) > 10
    assert not any(word.encode() in file for word in (KEY, SECRET) for file in files)


def test_a_finished_run_stays_and_a_later_one_starts_from_it(run):
    assert quickly("shared", **TABLES, run_dir=run.path).metrics == run.metrics
    with pytest.raises(UserError, match="holds a finished run that differs"):
        quickly("shared", **TABLES, run_dir=run.path, seed=1)
    assert list(Path().iterdir()) == []
    later = quickly("shared", **TABLES, warm_start=run.path, test=clicks(300, 5))
    assert later.export_dir.name == "2"


def test_a_broken_upload_is_no_run_and_is_finished_without_training(bucket, monkeypatch):
    def copy_file(origin, destination, copy=remote.copy_file):
        if origin.name == "weights.npz":
            raise OSError("The network is down.")
        copy(origin, destination)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="network is down"):
        patch.setattr(remote, "copy_file", copy_file)
        quickly(**TABLES, run_dir="s3://shop/runs/broken")
    with pytest.raises(UserError, match="is unfinished"):
        mgtl_tf.load("s3://shop/runs/broken")
    trained = mgtl_tf.load(*Path("runs").iterdir()).metrics
    assert quickly(**TABLES, run_dir="s3://shop/runs/broken").metrics == trained


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("s3://shop/log/new.csv", "training data"),
        ("s3://shop/runs/first/model/a.csv", "part of the run"),
        ("s3://shop/new.csv", "also an input"),
    ],
)
def test_an_output_replaces_nothing_that_it_was_made_from(run, output, message):
    clicks(20, 7).to_csv("s3://shop/new.csv")
    with pytest.raises(UserError, match=message):
        run.predict("s3://shop/new.csv", output)


def test_wrong_credentials_are_not_taken_for_a_missing_file(bucket, monkeypatch):
    with pytest.raises(UserError, match="No data file at"):
        Files("s3://shop/nothing/*.csv")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
    with pytest.raises(UserError, match="Cannot reach s3://shop/log"):
        Files("s3://shop/log")
