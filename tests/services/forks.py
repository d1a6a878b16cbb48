"""Python processes that cost little, as they are forked from one that has made the imports."""

import ctypes
import multiprocessing.connection
import os
import runpy
import sys

TIMEOUT_SECONDS = 400

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.services.preloaded"])


def start(function, *arguments, context=FORKS):
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def as_they_end(processes):
    waiting = {process.sentinel: process for process in processes}
    while waiting:
        ended = multiprocessing.connection.wait(waiting, TIMEOUT_SECONDS)
        assert ended, "timed out"
        process = waiting.pop(ended[0])
        process.join()
        yield process


def _enter(folder, output):
    os.chdir(folder)
    if output:
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)


def run_rank(folder, words, output=None):
    from weighpoint.torch import pipeline

    _enter(folder, output)
    try:
        pipeline.train(None, *words)
    except pipeline.Stopped:
        sys.exit(3)


def run_script(folder, words, output, variables):
    import torch

    _enter(folder, output)
    torch.set_num_threads(1)
    os.environ.update(variables)
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")
    ctypes.pythonapi.Py_Exit(0)  # Python's whole exit, which multiprocessing would skip
