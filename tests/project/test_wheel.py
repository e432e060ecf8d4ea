import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from urllib.request import urlopen

import pytest

from tests.support.installation import CHECKOUT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_both_packages_with_the_templates_and_static_files_inside_the_app(wheel):
    places = {"batchadmin": "", "jobs": "", "templates": "jobs/", "static": "jobs/"}
    expected = {
        f"{prefix}{path.relative_to(CHECKOUT)}"
        for folder, prefix in places.items()
        for path in (CHECKOUT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }

    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_installed_script_runs_everything_outside_the_checkout(wheel, install, tmp_path):
    venv.create(tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    # This borrows the libraries but not the checkout: .pth files in a borrowed folder are not followed.
    (next(tmp_path.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    site = install(command=[str(tmp_path / "bin/batchadmin")])
    assert str(tmp_path) in site.run("shell", "-v0", "-c", "import jobs; print(jobs.__file__)").stdout

    console = site.up()
    site.run("job", "run", "uppercase_words", "words=a", "--queue")

    with urlopen(console.url) as response:
        assets = re.findall(r'"(/static/[^"#]+)', response.read().decode())
    assert assets
    for asset in assets:
        with urlopen(console.url + asset) as response:
            assert response.read()
