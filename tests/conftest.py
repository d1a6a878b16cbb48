"""Options of the fault tests and the end-to-end ones."""


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=0, help="the least that each fault test makes")
    parser.addoption("--fault-seed", type=int, default=0, help="decides the faults and the calls")
    parser.addoption("--emulate", action="store_true", help="tiny jobs use an emulated GPU")
