import io
import tarfile

import pytest

from recipe_runner.errors import InputError
from recipe_runner.models.archives import untar


def packed(folder, name, **links):
    with tarfile.open(folder / "model.tar.gz", "w:gz") as archive:
        for link, target in links.items():
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
        member = tarfile.TarInfo(name)
        member.size = 4
        archive.addfile(member, io.BytesIO(b"data"))
    return folder / "model.tar.gz"


def test_links_and_a_leading_slash_stay_within_the_folder(tmp_path):
    untar(packed(tmp_path, "/a/b", file="a/b", nested="a", dangling="x"), out := tmp_path / "out")
    assert [(out / name).read_bytes() for name in ("a/b", "file", "nested/b")] == [b"data"] * 3


@pytest.mark.parametrize(
    ("name", "links"),
    [
        ("../escaped", {}),
        ("a/../../escaped", {}),
        ("a", {"up": ".."}),
        ("a", {"up": "..", "up/escaped": "a"}),
    ],
)
def test_a_way_out_of_the_folder_is_refused(tmp_path, name, links):
    with pytest.raises(InputError, match="outside the archive's folder"):
        untar(packed(tmp_path, name, **links), tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} <= {"model.tar.gz", "out"}
