"""Forked processes, which need no imports of their own."""

import multiprocessing
import signal
import time
import traceback

FORK = multiprocessing.get_context("fork")
PATIENCE = 300
"""Seconds after which a wait counts as a hang."""


class Child:
    def __init__(self, work, *arguments):
        self._answer, sender = FORK.Pipe(duplex=False)

        def main():
            try:
                sender.send((True, work(*arguments)))
            except BaseException:
                sender.send((False, traceback.format_exc()))

        self._process = FORK.Process(target=main, daemon=True)
        self._process.start()
        sender.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.abandon()

    def has_ended(self):
        return self._answer.poll()

    def result(self):
        """Return what the work returned, or fail with its traceback."""
        try:
            assert self._answer.poll(PATIENCE), "the child hangs"
            succeeded, value = self._answer.recv()
        except EOFError:
            self._process.join()
            succeeded, value = False, f"the child died with exit code {self._process.exitcode}"
        finally:
            self._end()
        if not succeeded:
            raise AssertionError(value)
        return value

    def has_killed_itself(self):
        """Wait for the end. Fail if the work failed."""
        self._process.join(PATIENCE)
        if killed := self._process.exitcode == -signal.SIGKILL:
            self._end()
        else:
            self.result()
        return killed

    def kill(self):
        """Send SIGKILL, and say whether the work was still going on. Fail if it had already failed."""
        if has_ended := self.has_ended():
            self.result()
        else:
            self._end()
        return not has_ended

    def abandon(self):
        if not self._answer.closed:
            self._end()

    def _end(self):
        self._process.kill()
        self._process.join()
        self._process.close()
        self._answer.close()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the wait does not end"
        time.sleep(0.0005)


def in_child(work, *arguments):
    return Child(work, *arguments).result()
