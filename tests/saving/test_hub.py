"""`hf://` paths, through the real huggingface_hub and a stand-in for the Hub on the loopback."""

import base64
import hashlib
import http.server
import json
import threading
import urllib.parse

import pytest

from cornu.saving.hub import _parse_address
from tests.helpers import assert_close
from tests.processes import run_python
from tests.saving.files import save, small


class Hub(http.server.BaseHTTPRequestHandler):
    """One repository, "me/net", with the files in `server.files`."""

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_GET(self):
        files, path = self.server.files, urllib.parse.unquote(self.path.partition("?")[0])
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        if "/resolve/" in path:
            self.server.fetched.add(name := path.split("/", 5)[5])
            if name not in files:
                return self.reply(b"", 404, X_Error_Code="EntryNotFound")
            tag = hashlib.sha1(files[name]).hexdigest()
            return self.reply(files[name], X_Repo_Commit=commit, ETag=f'"{tag}"')
        if "/tree/" in path:
            return self.reply(
                [{"type": "file", "path": k, "size": len(x), "oid": "0"} for k, x in files.items()]
            )
        return self.reply(
            {"id": "me/net", "sha": commit, "siblings": [{"rfilename": k} for k in files]}
        )

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        address = f"http://{self.headers['Host']}/me/net"
        if "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply(
                {"files": [{"path": x["path"], **plain} for x in json.loads(body)["files"]]}
            )
        for line in map(json.loads, body.splitlines() if "/commit/" in self.path else ()):
            if line["key"] == "file":
                self.server.files[line["value"]["path"]] = base64.b64decode(
                    line["value"]["content"]
                )
            elif line["key"] == "deletedFile":
                del self.server.files[line["value"]["path"]]
        return self.reply(
            {"url": address, "commitUrl": f"{address}/commit/0", "commitOid": "0" * 40}
        )

    def log_message(self, *args):
        pass


def test_models_and_weights_go_up_and_come_down(tmp_path):
    code = """
        import pathlib, pytest
        from tests.saving.files import *
        from tests.helpers import assert_close
        stepped(model := small()).save("hf://me/net")
        for path in ("hf://me/net", "hf://me/net@main", pathlib.Path("hf://me/net")):
            assert_close(state(cornu.saving.load_model(path)), state(model), 0)
        checkpoint = cornu.callbacks.ModelCheckpoint("hf://me/net/{epoch}.keras")
        small().fit(X, Y, verbose=0, callbacks=[checkpoint])
        assert not pathlib.Path("hf:").exists() and cornu.saving.load_model("hf://me/net/1.keras")
        with pytest.raises(FileExistsError):
            model.save("hf://me/net", overwrite=False)
        with pytest.raises(ValueError, match="owner/name"):
            cornu.saving.load_model("hf://net")
        for name in ("more/m.weights.json", "more/m.weights.json", "m.safetensors", "m.keras"):
            save(model := small(), pathlib.Path(f"hf://me/net/{name}"))
            (other := small()).load_weights(f"hf://me/net/{name}")
            assert_close(other.get_weights(), model.get_weights(), 0)
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.fetched = {"huge.bin": b"x", "assets/old.txt": b"x"}, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        hub |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0"}
        try:
            run_python(code, CORNU_BACKEND="numpy", NO_PROXY="127.0.0.1", **hub)
        finally:
            server.shutdown()
    assert (
        "huge.bin" in server.files.keys() - server.fetched and "assets/old.txt" not in server.files
    )
    assert len({name[:15] for name in server.files if name.startswith("more/m-")}) == 1


@pytest.mark.parametrize("name", ["folder", "m.weights.json"])
def test_files_in_the_caches_shared_store(tmp_path, name):
    shared = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    (snapshot := tmp_path / "models--me--net/snapshots/0").mkdir(parents=True)
    (blobs := tmp_path / "models--me--net/blobs").mkdir()
    path = save(saved := small(), snapshot / name)
    for number, file in enumerate([file for file in snapshot.rglob("*") if file.is_file()]):
        size, blob = file.stat().st_size, file.rename(blobs / str(number))
        file.symlink_to(blob)
        assert shared.publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash=f"{number:064}", cache_dir=tmp_path, expected_size=size
        )
    (model := small()).load_weights(path)
    assert_close(model.get_weights(), saved.get_weights(), 0)
    (tmp_path / "blobs" / shared.SHARED_BLOBS_MARKER_NAME).unlink()  # now it is anybody's folder
    with pytest.raises(ValueError, match="link to a file elsewhere"):
        model.load_weights(path)


@pytest.mark.parametrize(
    ("address", "kind", "revision"),
    [
        ("hf://me/net@refs/pr/3/a/m.keras", "model", "refs/pr/3"),
        ("hf://models/me/net@my%2Fbranch/a/m.keras", "model", "my/branch"),
        ("hf://datasets/me/net/a/m.keras", "dataset", None),
    ],
)
def test_addresses_mean_what_they_do_to_the_hub(address, kind, revision):
    where = {"repo_type": kind, "revision": revision}
    assert _parse_address(address) == ("me/net", where, "a/m.keras")
