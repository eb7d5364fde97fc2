"""Runs one module of CPython's tests, and reports as `go test -v=test2json` does.

Arguments: the module, a pattern of tests to run, and one of tests to leave out.
"""
import _socket
import os
import re
import socket
import sys
import unittest

from test import support


def keep_to_loopback():
    # test_socket tries these families, and opens /dev/vsock, as it is imported,
    # which no filter by name prevents. A network namespace does not hold them all.
    unconfined = re.compile("VSOCK|VM_SOCKETS|^[AP]F_(CAN|RDS|ALG|QIPCRTR|BLUETOOTH|TIPC)$")
    for module in socket, _socket:
        for name in filter(unconfined.search, dir(module)):
            delattr(module, name)

    def guard(event, args):
        vsock = 40
        if event == "open" and args[0] == "/dev/vsock" or event == "socket.__new__" and args[1] == vsock:
            raise PermissionError("vsock reaches beyond this machine")

    sys.addaudithook(guard)


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


class Result(unittest.TestResult):
    def report(self, outcome, test, detail=""):
        name = re.sub(r"^test\.|\s", "", getattr(test, "test_case", test).id())
        os.write(1, f"\n{detail}\n\x16--- {outcome}: {name}\n".encode(errors="replace"))

    def addSuccess(self, test):
        self.report("PASS", test)

    def addExpectedFailure(self, test, err):
        self.report("PASS", test)

    def addUnexpectedSuccess(self, test):
        self.report("FAIL", test)

    def addSkip(self, test, reason):
        self.report("SKIP", test, reason)

    def addError(self, test, err):
        self.report("FAIL", test, self._exc_info_to_string(err, test))

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(test, err)


if __name__ == "__main__":
    module, run, skip = sys.argv[1:]
    support.use_resources = []  # the default, None, would allow the network
    support.verbose = 0
    if module == "test_socket":
        keep_to_loopback()
    tests = flatten(unittest.defaultTestLoader.loadTestsFromName("test." + module))
    unittest.TestSuite(t for t in tests if re.search(run, t.id()) and not re.search(skip, t.id())).run(Result())
    os.write(1, b"\n\x16PASS\n")
