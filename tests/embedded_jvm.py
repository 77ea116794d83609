"""A Python worker's use of HDFS. In libhdfs's place, a real JVM is started as libhdfs starts it."""

import ctypes
import faulthandler
import os
import re
import signal
import subprocess
import time
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_void_p

from pyarrow import fs

from bpe_spark.storage.files import Storage

JNI_8 = 0x10008
# Places in JNI's table of functions.
FIND_CLASS, EXCEPTION_OCCURRED, EXCEPTION_CLEAR, STATIC_METHOD, CALL_STATIC = 6, 15, 17, 113, 116


class Option(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("extra", c_void_p))


class Arguments(ctypes.Structure):
    _fields_ = (
        ("version", c_int),
        ("count", c_int),
        ("options", POINTER(Option)),
        ("ignores_unknown", c_bool),
    )


class Jvm:
    def __init__(self, *server, **settings):
        properties = subprocess.getoutput("java -XshowSettings:properties -version")
        home = re.search("java.home = (.*)", properties)[1]
        options = [Option(each) for each in os.environb[b"LIBHDFS_OPTS"].split()]
        arguments = Arguments(JNI_8, len(options), (Option * len(options))(*options))
        library, self._env = ctypes.CDLL(f"{home}/lib/server/libjvm.so"), c_void_p()
        assert not library.JNI_CreateJavaVM(byref(c_void_p()), byref(self._env), byref(arguments))

    def _call(self, place, *arguments):
        table = ctypes.cast(self._env, POINTER(POINTER(c_void_p)))[0]
        signature = ctypes.CFUNCTYPE(c_void_p, c_void_p, *[c_void_p] * len(arguments))
        return signature(table[place])(self._env, *arguments)

    def follow_null(self):
        """Java learns of a null pointer from a SIGSEGV."""
        string = self._call(FIND_CLASS, b"java/lang/String")
        method = self._call(STATIC_METHOD, string, b"valueOf", b"([C)Ljava/lang/String;")
        self._call(CALL_STATIC, string, method, (c_void_p * 1)())
        assert self._call(EXCEPTION_OCCURRED)
        self._call(EXCEPTION_CLEAR)


if __name__ == "__main__":
    fs.HadoopFileSystem = Jvm
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    for _ in range(2):
        faulthandler.enable()  # As Spark does around each task.
        Storage().resolve("hdfs:///file")[0].follow_null()
        faulthandler.disable()
        print("task", flush=True)
    try:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(10)
    except KeyboardInterrupt:
        print("interrupted")
