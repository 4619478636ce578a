"""Loading by name, from a hub on loopback."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import serving

HELD, STALE = "a" * 40, "b" * 40
LOAD = """
from credax.models import load_pretrained
model, tokenizer = load_pretrained("lab/tiny")
print(model.config.vocab_size, len(tokenizer))
"""


def mirror(folder):
    """Holds the files of one commit, while its metadata names another."""
    files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    listing = [
        {
            "type": "file",
            "path": name,
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }
        for name, content in files.items()
    ]
    pages = {
        "/api/models/lab/tiny/revision/main": {"id": "lab/tiny", "sha": STALE},
        f"/api/models/lab/tiny/revision/{HELD}": {"id": "lab/tiny", "sha": HELD},
        f"/api/models/lab/tiny/tree/{HELD}": listing,
    }
    bodies = {path: json.dumps(page).encode() for path, page in pages.items()} | {
        f"/lab/tiny/resolve/{revision}/{name}": content
        for revision in ("main", HELD)
        for name, content in files.items()
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = bodies.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", HELD)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_GET = do_HEAD = answer

    return serving(Handler)


@pytest.mark.slow
def test_a_model_loads_from_a_mirror_and_then_from_the_cache(
    tiny_checkpoint, tokenizer, tmp_path
):
    def load(url):
        hub = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "-c", LOAD], env=os.environ | hub, text=True
        ).split()

    sizes = [str(len(tokenizer))] * 2
    with mirror(tiny_checkpoint) as server:
        assert load(server.url) == sizes
    assert load(server.url) == sizes
