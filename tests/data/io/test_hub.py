import httpx2
import pytest

from mgtl_tf import UserError
from mgtl_tf.models.pretrained import model_files


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub with one model's config, that notes what it is asked for."""
    asked, config = [], b'{"model_type": "roberta"}'

    def answer(request):
        asked.append(request.url.path)
        if "known/model" not in request.url.path:
            raise httpx2.ConnectError("no route")
        headers = {"etag": "1", "x-repo-commit": "0" * 40, "content-length": str(len(config))}
        return httpx2.Response(200, headers=headers, content=config)

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", client)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return asked


def test_a_failed_download_is_tried_once_and_says_what_to_do(hub):
    with pytest.raises(UserError, match="no route\n.*--pretrained=FOLDER"):
        model_files("some/model")
    assert hub.count("/some/model/resolve/main/config.json") == 1


def test_another_architecture_is_refused_from_its_config_which_is_then_cached(hub):
    with pytest.raises(UserError, match="known/model is roberta"):
        model_files("known/model")
    assert {path.rpartition("/")[2] for path in hub if "known" in path} == {"config.json"}
    hub.clear()
    with pytest.raises(UserError, match="known/model is roberta"):
        model_files("known/model")
    assert not hub
