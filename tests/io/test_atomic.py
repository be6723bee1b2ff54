"""A replaced file keeps its mode and its links."""

import errno
import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from cornu.io.atomic import replacing, replacing_together, sync_files


def test_the_new_content_appears_at_the_end(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
        file.flush()
        assert link.read_bytes() == b"old"
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [link, target]


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOSPC])
def test_a_sync_that_fails_is_heard_unless_the_system_has_none(code, tmp_path, monkeypatch):
    def fail(handle):
        raise OSError(code, os.strerror(code))

    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space") if code == errno.ENOSPC else nullcontext():
        sync_files(tmp_path)


@pytest.mark.parametrize("failing", [None, 0, 1, 2, 3])
def test_a_pair_never_mismatches(tmp_path, monkeypatch, failing):
    """A kill may come after any rename, and an error at any."""
    pair, seen, rename = [tmp_path / "m.xml", tmp_path / "m.bin"], [], Path.rename

    def write(version):
        with replacing_together(*pair) as folder:
            for path in pair:
                (folder / path.name).write_text(version)

    def watched(source, destination):
        seen.append([path.read_text() if path.exists() else None for path in pair])
        if len(seen) - 1 == failing:
            raise KeyboardInterrupt
        return rename(source, destination)

    write("old")
    monkeypatch.setattr(Path, "rename", watched)
    with nullcontext() if failing is None else pytest.raises(KeyboardInterrupt):
        write("new")
    assert all(text in (None, weights) for text, weights in seen)
    left = [path.read_text() for path in tmp_path.iterdir()]
    assert left == ["new" if failing is None else "old"] * 2
