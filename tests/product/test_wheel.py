import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_plugin_and_its_demo_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    packages = {marker.parent.name for marker in (tmp_path / "site").glob("*/py.typed")}
    assert packages == {"llmperf_sdk", *(plugin.name for plugin in ROOT.glob("plugins/llmperf_*"))}

    # A bare environment sees the dependencies, but not the path files that point at the checkout.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    demo = [tmp_path / "bare/bin/python", "-m", "llmperf_sdk", "demo"]
    printed = subprocess.check_output(demo, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, text=True)
    assert "This server is simulated" in printed
    assert "700 succeeded" in printed
