"""Steps of the packaging that test_packages.py does not reach, on files of the test's own."""

import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tools.package import archive, licenses
from tools.package.project import NAME, ROOT, Failure

MAKE_IMAGE = """
from pathlib import Path
from tools.package import image, project
Path("root/work").mkdir(parents=True)
image.write(project.Build(project.ROOT / ".env"), Path("root"), Path.cwd(), compress=True)
"""


def test_the_archive_holds_what_its_programs_share_once(tmp_path):
    (tmp_path / NAME / "python/weighpoint").mkdir(parents=True)
    kernels = random.Random(0).randbytes(2_200_000)  # past the window of xz's preset
    for name in "ab":
        (tmp_path / NAME / name).write_bytes(kernels)
    packed = archive.write(tmp_path / NAME, tmp_path, compress=True)
    assert packed.name == f"{NAME}-linux-x86_64.tar.xz"
    assert packed.stat().st_size < 1.2 * len(kernels)
    with tarfile.open(packed, "r:xz") as members:
        assert members.extractfile(f"{NAME}/b").read() == kernels


def test_nothing_is_packed_without_its_licence(tmp_path):
    record = {"name": "gmp", "files": [], "extracted_package_dir": str(tmp_path / "cleaned")}
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/gmp.json").write_text(json.dumps(record))
    with pytest.raises(Failure, match="lost the licence of gmp"):
        licenses.collect(tmp_path, None, tmp_path / "licenses")


def test_a_user_with_no_range_of_ids_makes_an_image():
    nobody = {} if os.geteuid() else {"user": 65534, "group": 65534, "extra_groups": []}
    probe = ["unshare", "--map-root-user", "--mount", "test", "-r", ROOT / "run"]
    if subprocess.run([*probe, "-a", "-x", sys.executable], **nobody).returncode:
        pytest.skip("it takes user namespaces, and a checkout that the user may read")
    with tempfile.TemporaryDirectory() as name:  # pytest's folders are closed to other users
        folder = Path(name)
        folder.chmod(0o777)
        variables = {"HOME": name, "PATH": "/usr/bin:/bin", "PYTHONPATH": str(ROOT)}
        words = [sys.executable, "-B", "-c", MAKE_IMAGE]
        subprocess.run(words, cwd=folder, env=variables, check=True, timeout=300, **nobody)
        with tarfile.open(folder / f"{NAME}-image.tar") as image:
            blobs = [image.extractfile(each) for each in image if each.isfile()]
            (layer,) = (blob for blob in blobs if blob.peek().startswith(b"\x1f\x8b"))
            with tarfile.open(fileobj=layer) as files:
                assert {(each.name, each.uid, each.gid) for each in files} == {("work", 0, 0)}
