"""A cluster of worker processes on this machine."""

import json
import socket
from contextlib import ExitStack


def cluster(workers: int) -> list[dict[str, str]]:
    """Each worker's TF_CONFIG, as environment variables."""
    with ExitStack() as held:
        servers = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(workers)
        ]
        jobs = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    return [
        {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}})}
        for index in range(workers)
    ]
