"""CUDA's driver, with nothing above it but ctypes, which adds about a microsecond to a call."""

import ctypes
import functools

from harness.timing import clock

PTX = b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry nothing() { ret; }\n"
LAUNCHES = 200


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA error {status}")


def start() -> None:
    context = ctypes.c_void_p()
    _check(_driver().cuInit(0))
    _check(_driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    _check(_driver().cuCtxSetCurrent(context))


def launch_and_sync_us() -> float:
    """Launches an empty kernel, and waits for it."""
    driver, module, kernel = _driver(), ctypes.c_void_p(), ctypes.c_void_p()
    _check(driver.cuModuleLoadData(ctypes.byref(module), PTX))
    _check(driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"nothing"))
    launch, synchronize = driver.cuLaunchKernel, driver.cuStreamSynchronize

    def launches() -> None:
        for _ in range(LAUNCHES):
            _check(launch(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) or synchronize(None))

    return clock(launches).median_us / LAUNCHES
