"""Swaps two students back and forth under load, and counts the requests that failed or were misanswered.

python -m benchmarks.swapping STUDENT STUDENT
"""

import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from tests.servers import metric, run_server, until
from tutelage import Student

CALLERS, SWAPS = 8, 20
TEXTS = ["a fine film", "my card has not come", "dull and far too long"]


def main() -> None:
    paths = [Path(path).resolve() for path in sys.argv[1:3]]
    answers = {student.manifest.id: student.predict(TEXTS) for student in map(Student.load, paths)}
    stop = threading.Event()

    def call(url: str) -> Counter:
        outcomes = Counter()
        with httpx.Client(trust_env=False, timeout=60) as client:
            while not stop.is_set():
                reply = client.post(f"{url}/v1/classify", json={"texts": TEXTS}).json()
                given = [row["label"] for row in reply.get("predictions", [])]
                outcomes["right" if given == answers.get(reply.get("student")) else "failed or wrong"] += 1
        return outcomes

    with TemporaryDirectory() as folder, ThreadPoolExecutor(CALLERS) as pool:
        link, spare = Path(folder, "current"), Path(folder, "next")
        link.symlink_to(paths[0])
        with run_server(link, "--cache-rows", 0) as served:
            callers = [pool.submit(call, served.url) for _ in range(CALLERS)]
            try:
                for swap in range(1, SWAPS + 1):
                    spare.symlink_to(paths[swap % 2])
                    spare.replace(link)
                    served.process.send_signal(signal.SIGHUP)
                    until(lambda swap=swap: served.log.count("now serves") == swap)
                    if swap in (2, SWAPS):
                        size = psutil.Process(served.process.pid).memory_info().rss
                        print(f"After {swap} swaps: {size >> 20} MiB")
            finally:
                stop.set()
            print(dict(sum((caller.result() for caller in callers), Counter())))
            print(f"{metric(served.url, 'tutelage_errors_total'):.0f} error replies")


if __name__ == "__main__":
    main()
