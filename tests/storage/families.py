"""families.py LIBRARY FOLDER: pickles a store's two column families to standard output.

It is a process of its own, since NumPy may load a C++ library that is too old for RocksDB.
"""

import ctypes
import os
import pickle
import sys


def rocksdb(name, *arguments):
    function = getattr(ctypes.CDLL(sys.argv[1]), f"rocksdb_{name}")
    function.restype = ctypes.c_bool if name == "iter_valid" else ctypes.c_void_p
    result = function(*arguments)
    return result if name == "iter_valid" else ctypes.c_void_p(result)


def scan(database, family):
    def take(what):
        size = ctypes.c_size_t()
        return ctypes.string_at(rocksdb(f"iter_{what}", cursor, ctypes.byref(size)), size.value)

    found = {}
    cursor = rocksdb("create_iterator_cf", database, rocksdb("readoptions_create"), family)
    rocksdb("iter_seek_to_first", cursor)
    while rocksdb("iter_valid", cursor):
        found[take("key")] = take("value")
        rocksdb("iter_next", cursor)
    rocksdb("iter_destroy", cursor)
    return found


def read_families(folder):
    options, failure = rocksdb("options_create"), ctypes.c_char_p()
    names, families = (ctypes.c_char_p * 2)(b"default", b"bulk"), (ctypes.c_void_p * 2)()
    listed = 2, names, (ctypes.c_void_p * 2)(options, options), families
    opening = options, os.fsencode(folder), *listed, 0, ctypes.byref(failure)
    database = rocksdb("open_for_read_only_column_families", *opening)
    assert not failure.value
    found = []
    for family in map(ctypes.c_void_p, families):
        found.append(scan(database, family))
        rocksdb("column_family_handle_destroy", family)
    rocksdb("close", database)
    return found


if __name__ == "__main__":
    pickle.dump(read_families(sys.argv[2]), sys.stdout.buffer)
