"""Files from Hugging Face."""

from pathlib import Path

from mgtl_tf.errors import UserError

TIMEOUT_SECONDS = 15


def download(repository: str, file: str, advice: str) -> Path:
    """The file in the hub's cache. One that is there already is used as it is, with no network."""
    import huggingface_hub as hub  # most runs download nothing

    try:
        if not isinstance(path := hub.try_to_load_from_cache(repository, file), str):
            # One try, since the download's own would take minutes to give up.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file), timeout=TIMEOUT_SECONDS)
            path = hub.hf_hub_download(repository, file)
    except Exception as error:  # the hub lets its HTTP client's own errors through
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"Cannot download {file} of {repository} from Hugging Face: {cause}\n{advice}"
        ) from None
    return Path(path)
