"""The parts of the C interface that other callers than JAX use."""

from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_void_p, cast, string_at
from typing import Any

from luffer import _native

# Positions in `PJRT_Api`, in words.
CLIENT_CREATE, CLIENT_LOOKUP_DEVICE, DEVICE_DEFAULT_MEMORY = 15, 22, 38


def words(address: int) -> Any:
    return cast(address, POINTER(c_size_t))


def call(position: int, *fields: int) -> tuple[int, int]:
    """The error of one of the plugin's functions, and the field that follows those given."""
    get_api = CDLL(_native.__file__).GetPjrtApi
    get_api.restype = c_size_t
    arguments = (c_size_t * (len(fields) + 3))(8 * (len(fields) + 3), 0, *fields)
    return CFUNCTYPE(c_size_t, c_void_p)(words(get_api())[position])(arguments), arguments[-1]


def new_client() -> int:
    # No options, and no key-value store.
    error, client = call(CLIENT_CREATE, *[0] * 6)
    assert error == 0
    return client


def test_an_error_starts_with_its_functions() -> None:
    error, _ = call(CLIENT_LOOKUP_DEVICE, new_client(), 7)
    size, instance_size, extensions, destroy, message, code, for_each_payload = words(words(error)[0])[:7]
    assert (size, instance_size, extensions) == (56, 8, 0)
    start, length = c_size_t(), c_size_t()
    CFUNCTYPE(None, c_size_t, c_void_p, c_void_p)(message)(error, byref(start), byref(length))
    assert string_at(start.value, length.value) == b"expected a device's id below 1, found 7"
    assert CFUNCTYPE(c_int, c_size_t)(code)(error) == 3
    CFUNCTYPE(None, c_size_t, c_void_p, c_void_p)(for_each_payload)(error, None, None)
    CFUNCTYPE(None, c_size_t)(destroy)(error)


def test_a_memory_keeps_its_callers_data() -> None:
    _, device = call(CLIENT_LOOKUP_DEVICE, new_client(), 0)
    error, memory = call(DEVICE_DEFAULT_MEMORY, device)
    size, extensions, instance_size, get_address, set_address = words(words(memory)[0])[:5]
    assert (error, size, extensions, instance_size) == (0, 40, 0, 8)
    get_data = CFUNCTYPE(c_size_t, c_size_t, c_size_t)(get_address)
    set_data = CFUNCTYPE(None, c_size_t, c_size_t, c_size_t, c_void_p)(set_address)
    destroyed: list[int] = []
    destructor = CFUNCTYPE(None, c_size_t)(destroyed.append)
    set_data(memory, 1, 10, destructor)
    assert (get_data(memory, 1), get_data(memory, 2), destroyed) == (10, 0, [])
    set_data(memory, 1, 20, None)
    assert (get_data(memory, 1), destroyed) == (20, [10])
