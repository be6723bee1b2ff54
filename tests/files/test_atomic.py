"""A replaced file keeps its mode and its links."""

from cornu.files.atomic import replacing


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
