"""Options of the fault tests."""


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=0, help="the least that each fault test makes")
    parser.addoption("--fault-seed", type=int, default=0, help="decides the faults and the calls")
