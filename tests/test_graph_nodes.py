"""Reading a captured kernel's arguments, from drivers that can and cannot show them."""

import ctypes
from types import SimpleNamespace

import pytest

from stepwatch.collect.devices.cuda import driver, graph_nodes

VALUE = ctypes.c_int(7)
POINTERS = (ctypes.c_void_p * 1)(ctypes.addressof(VALUE))
PACKED = (ctypes.c_void_p * 5)(1, ctypes.addressof(VALUE), 2, 0, 0)


def node_from(monkeypatch, missing=None, **given):
    def fill_in(handle, parameters):
        for name, value in given.items():
            setattr(parameters._obj, name, value)
        return 0

    def describe(function, index, offset, size):
        offset._obj.value, size._obj.value = 0, 4
        return int(index.value > 0)

    functions = {
        "cuGraphKernelNodeGetParams_v2": fill_in,
        "cuFuncGetName": lambda name, function: 0,
        "cuFuncGetParamInfo": describe,
    }
    functions.pop(missing, None)
    monkeypatch.setattr(driver, "_library", SimpleNamespace(**functions))
    return graph_nodes._kernel(None)


@pytest.mark.parametrize("given", [{"arguments": POINTERS}, {"extra": PACKED}])
def test_arguments_are_read_however_they_were_passed(monkeypatch, given):
    node = node_from(monkeypatch, **given)
    assert (node.is_readable, node.arguments) == (True, (bytes(VALUE),))


@pytest.mark.parametrize(
    "missing", ["cuFuncGetParamInfo", "cuFuncGetName", "cuGraphKernelNodeGetParams_v2"]
)
def test_an_old_driver_gives_a_node_that_is_known_to_be_unread(monkeypatch, missing):
    assert not node_from(monkeypatch, missing, arguments=POINTERS).is_readable
