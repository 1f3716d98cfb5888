"""Installs each package in a clean place, and runs the demo job and the README's snippets there.

By default the packages come from build/, and the wheel's C is not optimized, to save minutes. With
PTQ_PACKAGES=all they come from a clone of HEAD that is deleted before they run, and pip fetches
what it needs and also builds the source archive and a git URL.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
ALL = os.environ.get("PTQ_PACKAGES") == "all"
TOOLS = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
CLEAN = {k: v for k, v in os.environ.items() if k not in ("PTQ_LIBRARY", "PYTHONPATH")}


def sh(script, *arguments, cwd=None, **env):
    """Runs bash, in which the arguments are $1 and so on, and returns what it printed."""
    command = ["bash", "-euo", "pipefail", "-c", script, "bash", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=CLEAN | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def snippet(language):
    """The README's block of code in that language, under the heading for using it."""
    section = (ROOT / "README.md").read_text().split("\n## Use\n")[1]
    return re.search(f"(?s)```{language}\n(.*?)```", section)[1]


@pytest.fixture
def work(tmp_path):
    """A folder with the demo, and nothing else of the project."""
    shutil.copytree(ROOT / "configs", tmp_path / "work/configs")
    return tmp_path / "work"


@contextmanager
def checkout(tmp_path):
    if ALL:
        sh('git clone --quiet "$1" "$2"', ROOT, tmp_path / "clone")
    yield tmp_path / "clone" if ALL else ROOT
    if ALL:
        shutil.rmtree(tmp_path / "clone")


def test_cmake_and_debian(tmp_path, work):
    prefix = tmp_path / "prefix"
    with checkout(tmp_path) as source:
        if ALL:
            sh('cmake -S . -B build && cmake --build build --parallel "$(nproc)"', cwd=source)
        sh('cmake --install build --prefix "$1"', tmp_path / "first", cwd=source)
        sh('cpack --config build/CPackConfig.cmake -B "$1"', tmp_path / "deb", cwd=source)
    (tmp_path / "first").rename(prefix)
    assert not sh('grep -rlIF "$1" "$2" || true', source, prefix)
    assert "PATH" not in sh('readelf --dynamic "$1"/bin/* "$1"/lib*/*.so', prefix)

    assert "PASSED" in sh(snippet("sh"), cwd=work, PATH=f"{prefix}/bin:{CLEAN['PATH']}")
    check_c_programs(prefix, work)
    check_manuals(prefix)
    check_deb(*(tmp_path / "deb").glob("*.deb"), work)


def check_c_programs(prefix, work):
    (library,) = (path.parent for path in prefix.rglob("libptq.so.0"))
    found = {"PKG_CONFIG_PATH": f"{library}/pkgconfig", "LD_LIBRARY_PATH": str(library)}
    (work / "main.c").write_text(snippet("c"))
    for compiler in ("cc", "c++ -x c++"):
        script = f"{compiler} -Wall -Werror main.c $(pkg-config --cflags --libs ptq) && ./a.out"
        assert "passed" in sh(script, cwd=work, **found)
    sh(
        "cc main.c $(pkg-config --static --cflags --libs ptq | sed s/-lptq/-l:libptq.a/)",
        cwd=work,
        **found,
    )
    assert "libptq" not in sh("ldd a.out", cwd=work)

    shutil.copytree(ROOT / "examples", work / "examples")
    sh('cmake -S examples -B made -DCMAKE_PREFIX_PATH="$1" && cmake --build made', prefix, cwd=work)
    assert float(sh("made/one_layer", cwd=work).split()[0]) > 28
    by_command = (work / "out/fashion-int8.onnx").read_bytes()
    shutil.rmtree(work / "out")
    np.float32(np.load(work / "configs/demo/calibration.npz")["image"]).tofile(work / "samples")
    assert "from 256 samples" in sh("made/feed_job configs/demo.yaml < samples", cwd=work)
    assert (work / "out/fashion-int8.onnx").read_bytes() == by_command


def check_manuals(prefix):
    def completions(*words):
        script = 'source "$1"; COMP_WORDS=("${@:2}"); COMP_CWORD=$(($# - 2))'
        script += '; _quantize quantize "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        return sh(
            script, prefix / "share/bash-completion/completions/quantize", "quantize", *words
        ).split()

    page = (prefix / "share/man/man1/quantize.1").read_text().replace("\\-", "-")
    commands = [word for word in completions("") if not word.startswith("-")]
    assert {"run", "inspect", "merge"} < set(commands)
    for command in commands:
        helped = sh('"$1/bin/quantize" "$2" --help', prefix, command)
        options = re.findall(r"(?m)^  (--[\w-]+)", helped)
        assert completions(command, "--") == options
        assert f".B {command}\n" in page
        assert all(option in page for option in options)


def check_deb(deb, work):
    sh('dpkg-deb --extract "$1" deb', deb, cwd=work)
    assert "PASSED" in sh("deb/usr/bin/quantize run configs/demo.yaml", cwd=work)
    depends = sh('dpkg-deb --field "$1" Depends', deb)
    needed = re.findall(r"NEEDED +(\S+)", sh("objdump -p deb/usr/{bin/*,lib*/libptq.so}", cwd=work))
    assert any("openblas" in library for library in needed)
    for library in set(needed):
        owners = re.findall(r"(?m)^([\w.+-]+):", sh('dpkg --search "*/$1"', library))
        assert any(owner.removesuffix("-pthread") in depends for owner in owners), library


def check_pip(tmp_path, work, requirement):
    """Returns the files that the process has mapped after the README's Python."""
    venv = tmp_path / "venv"
    sh('"$1" -m venv --without-pip "$2"', sys.executable, venv)
    install = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", requirement]
    sh(shlex.join(map(str, install)) + ("" if ALL else " --no-index --no-deps"))
    for part in [] if ALL else Path(np.__file__).parents[1].glob("numpy*"):
        (next(venv.glob("lib/*/site-packages")) / part.name).symlink_to(part)

    assert "PASSED" in sh('"$1/bin/quantize" run configs/demo.yaml', venv, cwd=work)
    script = snippet("python") + "print(open('/proc/self/maps').read())"
    printed = sh('"$1/bin/python" -c "$2"', venv, script, cwd=work)
    assert f"{venv}/lib" in re.search(r"\S+/libptq.so", printed)[0]
    assert list(venv.glob("lib/*/site-packages/ptq/py.typed"))
    return printed


def test_the_wheel_holds_its_libraries(tmp_path, work):
    quickly = "" if ALL else "--no-isolation -Ccmake.build-type=None"
    with checkout(tmp_path) as source:
        sh(f'scripts/wheel "$1" {quickly}', tmp_path / "dist", cwd=source, PATH=TOOLS)
    mapped = check_pip(tmp_path, work, *(tmp_path / "dist").glob("ptq-*-py3-none-manylinux*.whl"))
    libraries = re.findall(
        r"\S+/lib(?:openblas|yaml|jansson|zip|jpeg|sndfile|soxr|pcre2-8|spng|csv|utf8proc|xxhash)\S+",
        mapped,
    )
    assert {Path(library).parent.name for library in libraries} == {"ptq.libs"}


@pytest.mark.skipif(not ALL, reason="compiles the library again; set PTQ_PACKAGES=all")
def test_the_source_archive(tmp_path, work):
    with checkout(tmp_path) as source:
        sh('python3 -m build --sdist --outdir "$1"', tmp_path / "dist", cwd=source, PATH=TOOLS)
    check_pip(tmp_path, work, *(tmp_path / "dist").glob("*.tar.gz"))


@pytest.mark.skipif(not ALL, reason="compiles the library again; set PTQ_PACKAGES=all")
def test_a_git_url(tmp_path, work):
    check_pip(tmp_path, work, f"git+file://{ROOT}@{sh('git rev-parse HEAD', cwd=ROOT).strip()}")
