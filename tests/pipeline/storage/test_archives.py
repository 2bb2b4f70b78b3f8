import io
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest

from pipeline.config import load_config
from pipeline.driver.intake import iter_test_batches
from pipeline.driver.run_info import create_run_info
from pipeline.errors import UsageError
from pipeline.storage import archives
from pipeline.storage.local_copies import fetch_tree

EXPORT = Path(__file__).parents[1] / "format_1" / "export"


def get_suite_fingerprint(tree):
    return list(iter_test_batches(load_config(trees=tree)))[-1].checkpoint.fingerprint


def write_tar(path, *members):
    """Each member is a dictionary of TarInfo attributes."""
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w", format=tarfile.GNU_FORMAT) as archive:
        for attributes in members:
            member = tarfile.TarInfo()
            for name, value in attributes.items():
                setattr(member, name, value)
            archive.addfile(member, io.BytesIO(b"1" * member.size))
    return path


def assert_is_refused(archive, message):
    with pytest.raises(UsageError, match=f"{archive}: cannot extract the archive: .*{message}"):
        fetch_tree(archive)
    assert [path.name for path in Path().rglob("*") if not path.is_dir()] == [archive]


@pytest.mark.parametrize("archive_format", ["tar", "gztar", "bztar", "xztar", "zstdtar", "zip"])
def test_an_archive_has_the_tests_of_its_directory(archive_format):
    archive = shutil.make_archive("suite-1.0", archive_format, EXPORT)
    assert get_suite_fingerprint(archive) == get_suite_fingerprint(EXPORT)
    info = create_run_info(load_config(trees=archive))
    assert (info.subject.name, info.config["trees"][0]["path"]) == (
        "suite-1.0",
        str(Path(archive).absolute()),
    )


def test_a_replaced_archive_is_extracted_again():
    old = fetch_tree(write_tar("t.tar", {"name": "a"}))
    new = fetch_tree(write_tar("t.tar", {"name": "b"}))
    assert [[file.name for file in Path(tree).iterdir()] for tree in (old, new)] == [["a"], ["b"]]


def test_a_zip_with_backslashes_has_directories():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("a\\", "")
        archive.writestr("a\\desc.json", "{}")
    assert Path(fetch_tree("t.zip"), "a", "desc.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"name": "../outside"}, "outside the destination"),
        ({"name": "link", "type": tarfile.SYMTYPE, "linkname": "../.."}, "outside the destination"),
        ({"name": "link", "type": tarfile.LNKTYPE, "linkname": "../outside"}, "outside the destination"),
        ({"name": "pipe", "type": tarfile.FIFOTYPE}, "special file"),
    ],
)
def test_a_tar_member_cannot_leave_the_destination(member, message):
    assert_is_refused(write_tar("t.tar", {"name": "a"}, member), message)


@pytest.mark.parametrize(
    ("name", "mode", "message"),
    [("../outside", 0, "leads out"), ("a\\..\\..\\outside", 0, "leads out"), ("a", stat.S_IFLNK, "symlink")],
)
def test_a_zip_member_cannot_leave_the_destination(name, mode, message):
    member = zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr(member, "..")
    assert_is_refused("t.zip", message)


@pytest.mark.parametrize("members", [[{"name": "a", "size": 1 << 21}], [{"name": "a"}] * 300])
def test_a_tar_that_expands_past_the_limit_is_refused(members, monkeypatch):
    monkeypatch.setattr(archives, "MIN_SIZE_LIMIT", 1 << 20)
    assert_is_refused(write_tar("t.tar.gz", *members), "expands to more than 1,048,576 bytes")


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([1 << 21], "an extended header has more than"), ([1 << 19] * 3, "expands to more than")],
)
def test_pax_headers_count_toward_the_limits(sizes, message, monkeypatch):
    monkeypatch.setattr(archives, "MIN_SIZE_LIMIT", 1 << 20)
    with tarfile.open("t.tar.gz", "w:gz") as archive:
        for size in sizes:
            member = tarfile.TarInfo("a")
            member.pax_headers = {"comment": "x" * size}
            archive.addfile(member)
    assert_is_refused("t.tar.gz", message)


def test_a_zip_that_expands_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MIN_SIZE_LIMIT", 1 << 20)
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(1 << 21))
    assert_is_refused("t.zip", "expands to more than")


@pytest.mark.parametrize(
    ("archive", "damage"),
    [
        ("t.tar", lambda data: data[:1024]),  # at the boundary between two members
        ("t.tar", lambda data: data[:1024] + b"x" + data[1025:]),  # in the second header
        ("t.tar.gz", lambda data: data[:-8] + bytes(8)),  # the checksum
        ("t.tar.gz", lambda data: data[:-20]),
    ],
)
def test_a_damaged_archive_is_refused_instead_of_losing_tests(archive, damage):
    write_tar(archive, {"name": "a", "size": 1}, {"name": "b", "size": 1})
    Path(archive).write_bytes(damage(Path(archive).read_bytes()))
    assert_is_refused(archive, "")
