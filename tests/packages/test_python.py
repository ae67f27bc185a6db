"""The wheel, the sdist and the repository, each installed by pip away from the checkout."""

import zipfile

import pytest

from tests.packages.artifacts import PROJECT, PYTHONS, SOURCES, built, python, run


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(package.parent)) for path in files}


@pytest.fixture(scope="module", params=PYTHONS)
def venv(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(python(request.param), "-m", "venv", folder)
    return folder


@pytest.mark.parametrize("source", SOURCES)
def test_pip_installs_it_and_the_demo_runs(venv, source, tmp_path):
    run(venv / "bin/pip", "uninstall", "--yes", "hosttune", cwd=tmp_path)
    run(venv / "bin/pip", "install", "--no-compile", SOURCES[source](), cwd=tmp_path)

    demo = run(venv / "bin/hosttune", "demo", "story", cwd=tmp_path, env={})
    assert "(lane protected, drift)" in demo.stdout
    assert "did you mean max_frequency?" in demo.stdout

    # In the checkout these are links, which an archive can lose. `install` reads them.
    [package] = venv.glob("lib/python3.??/site-packages/hosttune")
    for unit in PROJECT.glob("systemd/*"):
        assert (package / "data" / unit.name).read_text().startswith("[Unit]\n")
    with zipfile.ZipFile(built("hosttune-*.whl")) as wheel:
        assert files_of(package) == {n for n in wheel.namelist() if n.startswith("hosttune/")}
