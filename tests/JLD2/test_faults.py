"""Damaged and hostile files, and saves that fail."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from autoencodertoolkit import JLD2
from tests.JLD2.helpers import DATA, RECORDED

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def path(tmp_path):
    JLD2.jldsave(path := tmp_path / "file.jld2", old=np.arange(3000), group=[None])
    return path


def edit(path):
    return h5py.File(path, "r+", libver=("v108", "latest"))


def is_old(path):
    return np.array_equal(JLD2.load(path)["old"], np.arange(3000))


@posix
@pytest.mark.slow
def test_random_damage_gives_a_result_or_our_error(tmp_path):
    files = [*DATA.glob("*.jld2"), RECORDED / "values.jld2", RECORDED / "ae_optimiser.jld2"]
    files += RECORDED.with_name("structs").glob("*.jld2")
    command = [sys.executable, DATA.parent / "mutate.py", "25", tmp_path / "damaged.jld2", *files]
    subprocess.run(command, check=True, timeout=300)


@pytest.mark.parametrize("source", [DATA / "format_1.jld2", DATA / "format_2.jld2", RECORDED / "ae.jld2"])
def test_truncated(path, source):
    data = source.read_bytes()
    for size in [*range(100, len(data), len(data) // 20), len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(JLD2.JLD2Error, match=r"damaged|truncated"):
            JLD2.load(path)


def test_not_jld2(path):
    for write in (
        lambda: path.write_bytes(b""),
        lambda: path.write_text("a,b\n"),
        lambda: h5py.File(path, "w").close(),
    ):
        write()
        with pytest.raises(JLD2.JLD2Error, match="not a JLD2 file"):
            JLD2.load(path)
    with pytest.raises(FileNotFoundError):
        JLD2.load(path.with_name("absent"))


def test_newer_format(path):
    with edit(path) as file:
        file.attrs["format_version"] = 3
    with pytest.raises(JLD2.JLD2Error, match=r"version 3.*newer.*Upgrade"):
        JLD2.load(path)


def test_declared_size_beyond_the_file(path):
    path.write_bytes(path.read_bytes().replace((3000).to_bytes(8, "little"), (2**40).to_bytes(8, "little")))
    with pytest.raises(JLD2.JLD2Error, match="declares a size"):
        JLD2.load(path, "old")


def virtual(file, other):
    layout = h5py.VirtualLayout((3000,), int)
    layout[:] = h5py.VirtualSource(other, "old", (3000,))
    file.create_virtual_dataset("bad", layout)


def named(name):
    return lambda file, _: file.create_group("bad").attrs.create("type", np.bytes_(name))


def looped(file, _):
    named("list")(file, _)
    file["bad/1"] = file["bad"]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda file, other: file.update(bad=h5py.ExternalLink(other, "old")), "never followed"),
        (lambda file, _: file.update(bad=h5py.SoftLink("/bad")), "never followed"),
        (lambda file, other: file.create_dataset("bad", (8,), "u1", external=[(other, 0, 8)]), "never opened"),
        (virtual, "other files"),
        (lambda file, _: file.create_dataset("bad", data=[1], compression="lzf"), "filter 32000"),
        (lambda file, _: file.create_dataset("bad", (2**40,), "f4", chunks=(8,)), "declared size"),
        (lambda file, _: file.create_dataset("bad", (2**40,), "f4"), "declares a size"),
        (named("os.system"), "os.system, which has no counterpart"),
        (named("Flux.Dense"), "differs from ours in the fields"),
        (looped, "cycle"),
    ],
)
def test_hostile_entry_fails_alone(path, add, message):
    other = path.with_name("other.jld2")
    other.write_bytes(path.read_bytes())
    with edit(path) as file:
        add(file, str(other))
    with pytest.raises(JLD2.JLD2Error, match=message):
        JLD2.load(path)["bad"]
    assert is_old(path)


def test_cycle_of_folders(path):
    with edit(path) as file:
        file["folder/root"] = file["/"]
    with pytest.raises(JLD2.JLD2Error, match="cycle"):
        JLD2.load(path)


@pytest.mark.slow
@posix
def test_killed_halfway_through_a_save(path):
    # The kernel signals a write beyond the limit, which times the kill exactly.
    code = f"""
import os, resource, signal, numpy
from autoencodertoolkit import JLD2
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
JLD2.jldsave({str(path)!r}, new=numpy.ones(10**6))
"""
    assert subprocess.run([sys.executable, "-B", "-c", code]).returncode == -signal.SIGKILL
    assert [draft.stat().st_size for draft in path.parent.glob(".*.tmp")] == [10**6]
    assert is_old(path)
    JLD2.jldsave(path, new=1)
    assert JLD2.load(path) == {"new": 1}


@posix
def test_no_room_halfway_through_a_save(path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            JLD2.jldsave(path, new=np.ones(10**6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert is_old(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_fault_at_the_last_moment(path, monkeypatch, fault):
    def fail(_):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        JLD2.jldsave(path, new=1)
    assert is_old(path)
    assert list(path.parent.iterdir()) == [path]


@posix
def test_links_and_permissions_survive(path):
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    JLD2.jldsave(link, new=1)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, JLD2.load(path)) == (True, 0o640, {"new": 1})


def test_threads_see_whole_files(path):
    def save_and_load(n):
        JLD2.jldsave(path, a=n, b=np.full(5000, n))
        return JLD2.load(path)

    with ThreadPoolExecutor(4) as pool:
        assert all((saved["b"] == saved["a"]).all() for saved in pool.map(save_and_load, range(40)))
