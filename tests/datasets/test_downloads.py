import hashlib
import io
import zipfile
from pathlib import Path

import pytest

import cornu
from cornu.utils import get_file
from tests.datasets.server import serving, tarred
from tests.saving.files import snapshot


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


MEMBERS = {"top/größe.txt": b"1"}
FILES = {
    "a.txt": b"text",
    "a.tar.gz": tarred(MEMBERS),
    "a.tgz": tarred(MEMBERS),
    "a.zip": zipped(MEMBERS),
}
SHA, MD5 = (hashlib.new(name, b"text").hexdigest() for name in ("sha256", "md5"))


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    with serving(FILES, monkeypatch) as running:
        yield running


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.txt?version=2", {"cache_subdir": "models"}),
        ("a.txt", {"fname": "b.bin", "file_hash": SHA}),
        ("a.zip", {"extract": True}),
        ("a.zip", {"fname": "b", "extract": True}),
        ("a.zip", {"fname": "b.zip", "extract": True, "archive_format": "zip"}),
        ("a.tar.gz", {"extract": True}),
        ("a.tar.gz", {"fname": "b.tar.gz", "extract": True}),
        ("a.tar.gz", {"untar": True}),
        ("a.tgz", {"untar": True}),
        ("a.tgz", {"fname": "b", "untar": True}),
        ("a.tgz", {"fname": "b.tar.gz", "untar": True}),
    ],
    ids=str,
)
def test_the_cache_is_that_of_keras(keras, server, tmp_path, name, options):
    found = []
    for lib in (keras, cornu):
        (cache := tmp_path / lib.__name__).mkdir()
        for _ in "ab":
            path = lib.utils.get_file(origin=server.url + name, cache_dir=cache, **options)
        found.append((Path(path).relative_to(cache), snapshot(cache)))
    assert found[1] == found[0] and len(server.asked) == 2


@pytest.mark.parametrize(
    "options",
    [{"file_hash": SHA.upper()}, {"file_hash": MD5}, {"md5_hash": MD5}, {"force_download": True}],
    ids=str,
)
def test_a_damaged_copy_is_replaced(server, options, capsys):
    Path(get_file(origin=server.url + "a.txt")).write_text("damaged")
    assert Path(get_file(origin=server.url + "a.txt", **options)).read_text() == "text"
    assert "1/1" in capsys.readouterr().out


def test_a_failed_download_changes_nothing(server, tmp_path):
    get_file("a", server.url + "a.zip")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=f"md5 hash {MD5}"):
        get_file("a", server.url + "a.txt", file_hash=SHA, hash_algorithm="md5")
    with pytest.raises(OSError, match=r"gone.*404"):
        get_file("a", server.url + "gone", force_download=True)
    server.withheld = 5
    with pytest.raises(OSError, match="after 4 of 9 bytes"):
        get_file("a", server.url + "a.txt", force_download=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "content",
    [
        tarred({"fine": b"", "../../out": b"x"}),
        tarred({"link": "../..", "link/out": b"x"}),
        zipped({"fine": b"", "../out": b"x"}),
        FILES["a.zip"][:-9],
        tarred({"long": bytes(range(256)) * 999})[:-900],
    ],
    ids=["tar", "link", "zip", "cut zip", "cut tar"],
)
def test_an_archive_unpacks_whole_and_inside_or_not_at_all(server, tmp_path, content):
    server.files["odd"] = content
    with pytest.raises(ValueError, match=r"Cannot extract .*odd_archive"):
        get_file(origin=server.url + "odd", extract=True)
    assert sorted(snapshot(tmp_path)) == ["datasets", "datasets/odd_archive"]


@pytest.mark.parametrize(
    "options",
    [{"origin": None}, {"fname": "../a"}, {"hash_algorithm": "sha1"}, {"archive_format": "rar"}],
    ids=str,
)
def test_bad_arguments(server, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        get_file(**{"origin": server.url + "a.txt", **options})
    assert not server.asked
