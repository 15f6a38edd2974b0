import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcreason.common.hub import split_revision
from support import shell

TRY_EACH = """
from mcreason.common.errors import UserError
from mcreason.data.formats.arrow import open_hub
from mcreason.inference.locate import find_model, locate
from mcreason.modeling.backbones import pretrained

calls = [(each, "owner/gated@v1") for each in (locate, find_model, pretrained.resolve_commit, pretrained.fetch_weights)]
for call, name in [*calls, (open_hub, "hf:owner/gated:train")]:
    try:
        call(name)
    except UserError as error:
        print(error)
"""


class GatedHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET


def test_a_folder_with_an_at_sign_has_no_revision(tmp_path):
    (folder := tmp_path / "model@home").mkdir()
    assert split_revision(str(folder)) == (str(folder), None)
    assert split_revision("owner/name@refs/pr/1") == ("owner/name", "refs/pr/1")


@pytest.mark.slow
def test_a_gated_model_or_data_set_says_how_to_log_in(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), GatedHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        lines = shell(sys.executable, "-c", TRY_EACH, **hub, no_proxy="127.0.0.1").stdout.splitlines()
        server.shutdown()
    assert len(lines) == 5 and all("owner/gated is gated" in line and "hf auth login" in line for line in lines), lines
    assert "huggingface.co/datasets/owner/gated," in lines[-1]
