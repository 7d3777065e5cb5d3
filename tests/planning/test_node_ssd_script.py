"""The node set-up script, on loop devices that each test makes and detaches, and on nothing else."""

import hashlib
import os
import shutil
import signal
import subprocess
import time
from importlib.resources import files
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not Path("/dev/loop-control").exists(), reason="needs root and loop devices"
    ),
]

SCRIPT = str(files("forestage.jsonnet") / "lib" / "node-ssd.sh")
MIB = 1024**2
CAN_STRIPE = Path("/proc/mdstat").exists() and shutil.which("mdadm")
needs_md = pytest.mark.skipif(not CAN_STRIPE, reason="needs md RAID and mdadm")


def sh(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout.strip()


class Node:
    """A folder that stands for a node: `by-id/ssd*` link to its loop devices."""

    def __init__(self, root):
        self.root = root
        self.mount = root / "disks" / "my ssd"
        self.attached = []
        self.images = []
        (root / "by-id").mkdir()

    def attach(self, backing):
        self.attached.append(sh("losetup", "--find", "--show", backing))
        return self.attached[-1]

    def add_ssd(self, size=32 * MIB):
        image = self.root / f"ssd{len(self.images)}.img"
        with image.open("wb") as file:
            file.truncate(size)
        self.images.append(image)
        return self._plug_in(image)

    def _plug_in(self, image):
        link = self.root / "by-id" / image.stem
        link.unlink(missing_ok=True)
        link.symlink_to(device := self.attach(image))
        return device

    def command(self):
        return ["bash", SCRIPT, self.mount, "2", "team-a team-b", f"{self.root}/by-id/ssd*"]

    def run(self, **options):
        return subprocess.run(self.command(), capture_output=True, text=True, **options)

    def set_up(self):
        result = self.run()
        assert result.returncode == 0, result.stderr
        return result.stderr

    def refusal(self):
        """The message, after checking that not one byte changed."""
        before = self.digests()
        result = self.run()
        assert result.returncode == 1, result.stderr
        assert self.digests() == before
        return result.stderr

    def digests(self):
        return [hashlib.sha256(Path(device).read_bytes()).digest() for device in self.attached]

    def mounts(self):
        lines = Path("/proc/self/mounts").read_text().splitlines()
        targets = (line.split()[1].replace("\\040", " ") for line in lines)
        return [target for target in targets if target.startswith(f"{self.root}/")]

    def power_off(self):
        for target in reversed(self.mounts()):
            sh("umount", target)
        for device in self.attached:
            for array in os.listdir(f"/sys/class/block/{Path(device).name}/holders"):
                sh("mdadm", "--stop", f"/dev/{array}")
        while self.attached:
            sh("losetup", "--detach", self.attached.pop())

    def reboot(self):
        self.power_off()
        shutil.rmtree(self.mount.parent)
        for image in reversed(self.images):  # devices come back in another order
            self._plug_in(image)

    def mount_elsewhere(self, device):
        (self.root / "elsewhere").mkdir()
        sh("mount", "-o", "ro", device, self.root / "elsewhere")


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path.resolve())
    yield node
    node.power_off()


def label_of(device):
    return sh("wipefs", "--no-act", "--noheadings", "--output", "LABEL", device)


def test_blank_ssd_is_formatted_mounted_and_given_its_folders(node):
    device = node.add_ssd()
    node.set_up()
    assert sh("findmnt", "-no", "SOURCE,FSTYPE", node.mount).split() == [device, "ext4"]
    assert sorted(os.listdir(node.mount / "cache")) == ["team-a", "team-b"]
    assert node.mounts() == [str(node.mount), f"{node.mount}/volumes/0", f"{node.mount}/volumes/1"]
    assert (node.mount / "volumes" / "0").stat().st_mode & 0o777 == 0o777
    node.power_off()
    assert os.listdir(node.mount) == []


@pytest.mark.parametrize("ssds", [1, pytest.param(3, marks=needs_md)])
def test_data_survives_restarts_and_reboots(node, ssds):
    for _ in range(ssds):
        node.add_ssd()
    node.set_up()
    assert shutil.disk_usage(node.mount).total > ssds * 20 * MIB
    mounts = node.mounts()
    kept = [node.mount / "cache" / "team-a" / "x", node.mount / "volumes" / "1" / "y"]
    for path in kept:
        path.write_text("kept")
    for event in (lambda: None, node.reboot, lambda: None, node.reboot):
        event()
        assert "formatting" not in node.set_up()
        assert node.mounts() == mounts
        assert [path.read_text() for path in kept] == ["kept", "kept"]


def test_two_runs_at_once_format_once(node):
    node.add_ssd()
    runs = [subprocess.Popen(node.command(), stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert "".join(run.communicate()[1] for run in runs).count("formatting") == 1
    assert [run.returncode for run in runs] == [0, 0]
    assert len(node.mounts()) == 3


def test_two_links_to_one_ssd_count_once(node):
    (node.root / "by-id" / "ssd-alias").symlink_to(node.add_ssd())
    assert "striping" not in node.set_up()


def assert_recovers(node, device):
    assert node.mounts() == []
    assert "formatting" in node.set_up()
    for target in reversed(node.mounts()):
        sh("umount", target)
    sh("e2fsck", "-fn", device)
    assert label_of(device) == "forestage"


def test_kill_while_mkfs_writes(node):
    device = node.add_ssd(size=500 * 1024 * MIB)  # sparse; large so that mkfs has work to be caught in
    image = node.images[0]
    run = subprocess.Popen(node.command(), stderr=subprocess.DEVNULL, start_new_session=True)
    while run.poll() is None and not image.stat().st_blocks:
        time.sleep(0.0005)
    os.killpg(run.pid, signal.SIGKILL)
    assert run.wait() == -signal.SIGKILL
    sh("flock", node.mount.parent, "true")  # until mkfs is gone too
    assert label_of(device) != "forestage"
    assert_recovers(node, device)


def test_kill_after_mkfs_wrote_a_superblock(node):
    device = node.add_ssd()
    (tools := node.root / "tools").mkdir()
    (tools / "tune2fs").write_text('#!/bin/sh\nkill -9 "$PPID"\n')
    (tools / "tune2fs").chmod(0o755)
    assert node.run(env={"PATH": f"{tools}:{os.environ['PATH']}"}).returncode == -signal.SIGKILL
    assert label_of(device) == "forestage-new"
    with open(device, "r+b") as file:  # as if the group descriptors had not been written yet
        file.seek(2048)
        file.write(bytes(64 * 1024))
    assert_recovers(node, device)


@pytest.mark.parametrize("label", ["theirs", "forestage-new"])
def test_refuses_a_mounted_device(node, label):
    device = node.add_ssd()
    sh("mkfs.ext4", "-q", "-L", label, device)
    node.mount_elsewhere(device)
    assert f"refusing {device}: it is mounted at {node.root}/elsewhere" in node.refusal()


def write_partition_table(device):
    entry = bytes([0, 0, 2, 0, 0x83, 0, 0, 0]) + (2048).to_bytes(4, "little") + (8192).to_bytes(4, "little")
    with open(device, "r+b") as file:
        file.seek(446)
        file.write(entry + bytes(48) + b"\x55\xaa")


def test_refuses_a_partition_table(node):
    write_partition_table(node.add_ssd())
    assert "it has a partition table" in node.refusal()


def test_refuses_a_partition_table_beside_our_own_label(node):
    device = node.add_ssd()
    sh("mkfs.ext4", "-q", "-L", "forestage-new", device)
    write_partition_table(device)
    assert "it has a partition table" in node.refusal()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (["mkfs.ext4", "-q"], "(ext4)"),
        (["mkfs.ext4", "-q", "-L", "forestage-2"], "(ext4 forestage-2)"),
        (["mkfs.ext2", "-q", "-L", "forestage"], "(ext2 forestage)"),
        (["mkswap", "-L", "forestage-new"], "(swap forestage-new)"),
    ],
)
def test_refuses_a_foreign_signature(node, make, named):
    sh(*make, node.add_ssd())
    assert f"a signature that is not ours {named}" in node.refusal()


def test_refuses_a_device_that_another_is_stacked_on(node):
    upper = node.attach(node.add_ssd())
    assert f"it is held by {upper}" in node.refusal()


def test_refuses_a_device_that_is_claimed_exclusively(node):
    claim = os.open(node.add_ssd(), os.O_RDONLY | os.O_EXCL)  # as md, dm and mounts claim theirs
    try:
        assert "something else has it in use" in node.refusal()
    finally:
        os.close(claim)


def test_one_bad_device_keeps_all_from_being_written(node):
    node.add_ssd()
    sh("mkswap", bad := node.add_ssd())
    assert f"refusing {bad}" in node.refusal()


def test_a_new_ssd_beside_a_formatted_one_does_not_restripe(node):
    node.add_ssd()
    node.set_up()
    node.add_ssd()
    node.reboot()
    assert "set up as another set of devices" in node.refusal()


def test_refuses_a_file_and_a_pattern_that_matches_nothing(node):
    assert "no device matches" in node.refusal()
    (node.root / "by-id" / "ssd0").write_text("precious")
    assert "not a block device" in node.refusal()
    assert (node.root / "by-id" / "ssd0").read_text() == "precious"


def test_refuses_to_hide_files_or_another_filesystem(node):
    node.add_ssd()
    node.mount.mkdir(parents=True)
    (node.mount / "notes").touch()
    assert "mounting would hide" in node.refusal()
    sh("mount", "-t", "tmpfs", "tmpfs", node.mount)
    assert "another filesystem is mounted" in node.refusal()


@pytest.mark.skipif(
    Path("/proc/mdstat").exists() or shutil.which("modprobe") is not None, reason="may have md"
)
def test_several_ssds_without_md_are_left_alone(node):
    node.add_ssd()
    node.add_ssd()
    assert "no md RAID" in node.refusal()


@needs_md
def test_adopts_an_array_that_was_assembled_at_boot(node):
    node.add_ssd()
    node.add_ssd()
    node.set_up()
    (node.mount / "x").write_text("kept")
    node.reboot()
    sh("mdadm", "--assemble", "/dev/md/forestage-test", *node.attached)
    node.set_up()
    assert (node.mount / "x").read_text() == "kept"


@needs_md
def test_refuses_the_members_of_another_array(node):
    devices = [node.add_ssd(), node.add_ssd()]
    sh("mdadm", "--create", "/dev/md/forestage-test", "--level=0", "--raid-devices=2", *devices)
    assert "not ours (linux_raid_member" in node.refusal()


@needs_md
def test_an_array_that_lost_a_member_is_not_made_again(node):
    for _ in range(3):
        node.add_ssd()
    node.set_up()
    (node.root / "by-id" / node.images.pop().stem).unlink()
    node.reboot()
    assert "not enough to start the array" in node.refusal()
