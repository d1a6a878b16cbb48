"""Options that make tests longer, or move them to another device."""

import signal


def pytest_configure():
    """A shell starts background commands with Ctrl-C ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=0, help="the least that each fault test makes")
    parser.addoption("--fault-seed", type=int, default=0, help="decides the faults and the calls")
    parser.addoption("--emulate", action="store_true", help="tiny jobs use an emulated GPU")
    parser.addoption("--pretrained", action="store_true", help="examples use their full models")
