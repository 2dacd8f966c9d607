import io
import tarfile

import pytest

from recipe_runner.errors import InputError
from recipe_runner.models.archives import untar


def packed(folder, name, link=None):
    with tarfile.open(folder / "model.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size = 4
        archive.addfile(member, io.BytesIO(b"data"))
        if link:
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, name
            archive.addfile(member)
    return folder / "model.tar.gz"


def test_a_link_becomes_a_copy(tmp_path):
    untar(packed(tmp_path, "a/b", link="c"), out := tmp_path / "out")
    assert (out / "a/b").read_bytes() == (out / "c").read_bytes() == b"data"
    assert not (out / "c").is_symlink()


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{}/escaped"])
def test_a_member_outside_the_folder_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="outside the archive's folder"):
        untar(packed(tmp_path, name.format(tmp_path)), tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
