"""A real Ray cluster of two nodes, in network namespaces that have no route out.

Ray probes outside addresses as it starts, so nothing here runs it anywhere else. Every namespace lasts only
as long as a pipe from this process stays open: none has a name, and none outlives the tests.
"""

import os
import pickle
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cloudpickle

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"
CPUS = 2
SHIFT = 86_400
"""Seconds by which the second node's monotonic clock is ahead, where the kernel has time namespaces."""

_ENDED = "ray start has ended"
_CALL = "import pickle, sys; answer = pickle.load(sys.stdin.buffer)(); pickle.dump(answer, open({!r}, 'wb'))"


def works(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def wait_for(condition, seconds=90):
    give_up_at = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up_at, f"waited {seconds} s in vain"
        time.sleep(0.05)
    return found


def _release(process):
    process.stdin.close()
    process.wait()


class Machine:
    def __init__(self, name, ip, cluster):
        self.ip, self._cluster, self._node = ip, cluster, None
        self.damaged = True
        hold = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name}; echo; exec cat"]
        holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cluster.cleanup.enter_context(holder)
        cluster.cleanup.callback(self.kill_node)
        assert holder.stdout.readline()
        self.pid = holder.pid
        assert os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        self.inside = ["nsenter", f"--target={self.pid}", "--net", "--uts"]

    def ip_command(self, words):
        return subprocess.check_output([*self.inside, "ip", *words.split()], text=True)

    def start_node(self, *flags, unshare=(), **env):
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        ray += [f"--node-ip-address={self.ip}", f"--num-cpus={CPUS}", "--object-store-memory=80000000"]
        # When the first process of a PID namespace ends, the kernel kills all the others.
        own = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *unshare]
        path = self._cluster.folder / f"{self.ip}.log"
        with open(path, "wb") as log:
            self._node = subprocess.Popen(
                [*self.inside, *own, "sh", "-c", f'("$@"; echo {_ENDED}) & cat', "sh", *ray, *flags],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self._cluster.env | env,
                cwd=self._cluster.folder,
            )
        wait_for(lambda: re.search(f"Ray runtime started|{_ENDED}", path.read_text()))
        assert _ENDED not in path.read_text(), path.read_text()

    def kill_node(self):
        if self._node:
            _release(self._node)
            self._node = None

    @property
    def first_process(self):
        return int(Path(f"/proc/{self._node.pid}/task/{self._node.pid}/children").read_text())

    def processes(self, title):
        """The /proc folders of this node's processes that have this in their command line."""
        found = []
        for folder in Path(f"/proc/{self.first_process}/root/proc").glob("[0-9]*"):
            try:
                if title.encode() in (folder / "cmdline").read_bytes().partition(b"\0")[0]:
                    found.append(folder)
            except OSError:  # it has just ended
                pass
        return found

    def kill(self, title):
        [process] = self.processes(title)
        subprocess.run(self.on_node("sh", "-c", f"kill -KILL {process.name}"), check=True)

    def on_node(self, *command):
        return ["nsenter", f"--target={self.first_process}", "--net", "--uts", "--pid", "--mount", *command]


class Cluster:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
        }
        self.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder)}
        self.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.env["RAY_worker_niceness"] = "0"  # as the manual advises for nodes with other work
        self.env["PYTHONPATH"] = str(Path(__file__).parents[1])
        self.shift = SHIFT if works("unshare", "--time", f"--monotonic={SHIFT}", "--fork", "true") else 0
        self.head, self.other = Machine("head", HEAD, self), Machine("other", OTHER, self)
        self.head.ip_command(f"link add wire type veth peer name wire netns {self.other.pid}")
        for machine in (self.head, self.other):
            machine.ip_command(f"address add {machine.ip}/24 dev wire")
            machine.ip_command("link set wire up")
            machine.ip_command("link set lo up")
            assert [line.split()[0] for line in machine.ip_command("route").splitlines()] == ["10.77.0.0/24"]

    def mend(self):
        """Starts the nodes that have not run yet, or that a test has marked as damaged."""
        if self.head.damaged:
            self.other.kill_node()
            self.head.kill_node()
            self.head.start_node("--head", "--port=6379", "--include-dashboard=false")
        if self.head.damaged or self.other.damaged:
            self.restart_other()
        self.head.damaged = self.other.damaged = False

    def restart_other(self, **env):
        """Returns once Ray knows it as the only second node."""
        self.other.damaged = True
        self.other.kill_node()
        self.other.ip_command("link set wire up")
        shifted = ["--time", f"--monotonic={self.shift}"] if self.shift else []
        self.other.start_node(f"--address={ADDRESS}", '--resources={"far": 8}', unshare=shifted, **env)
        self.call(_await_two_nodes)

    @contextmanager
    def calling(self, function, **env):
        """Calls it in a new interpreter on the head node. Gives a function that waits for the answer."""
        with tempfile.NamedTemporaryFile() as answer, tempfile.TemporaryFile() as output:
            command = self.head.on_node(sys.executable, "-c", _CALL.format(answer.name))
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, env=self.env | env, **streams)
            process.stdin.write(cloudpickle.dumps(function))
            process.stdin.close()

            def finish():
                code = process.wait(150)
                output.seek(0)
                self.output = output.read().decode(errors="replace")
                assert code == 0, self.output
                return pickle.load(answer)

            try:
                yield finish
            finally:
                process.kill()
                process.wait()

    def call(self, function, **env):
        with self.calling(function, **env) as finish:
            return finish()

    def actors(self):
        sound = [machine for machine in (self.head, self.other) if not machine.damaged]
        return [actor for machine in sound for actor in machine.processes("ray::Host")]


def _await_two_nodes():
    import ray

    ray.init(ADDRESS)
    wait_for(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)


@contextmanager
def two_nodes():
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder, ExitStack() as cleanup:
        yield Cluster(Path(folder), cleanup)
