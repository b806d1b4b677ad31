// The Python module. It is private: engine.py owns the buffers and passes their addresses.
#include <Python.h>

#include "interface.h"

namespace {

struct Path {
  const char* name;
  const Kernels* kernels;
  bool usable;
};

// Fastest first.
#ifdef __x86_64__
const Path PATHS[] = {
    {"avx512", &AVX512, (__builtin_cpu_init(), __builtin_cpu_supports("avx512f") != 0)},
    {"avx2", &AVX2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
    {"portable", &PORTABLE, true},
};
#else
const Path PATHS[] = {{"neon", &NEON, true}};
#endif

bool read_field(PyObject* numbers, const char* name, int* field) {
  PyObject* number = PyDict_GetItemString(numbers, name);
  if (number) *field = int(PyLong_AsLong(number));
  else PyErr_Format(PyExc_KeyError, "the layout has no %s", name);
  return !PyErr_Occurred();
}

// Fills a Shape from a dict by its fields' names, so that their order in Python does not matter.
int read_shape(PyObject* numbers, void* result) {
#define READ(name) &&read_field(numbers, #name, &static_cast<Shape*>(result)->name)
  if (!(true SHAPE_FIELDS(READ))) return 0;
  if (PyDict_Size(numbers) == sizeof(Shape) / sizeof(int)) return 1;
  PyErr_SetString(PyExc_KeyError, "the layout has a number that Shape lacks");
  return 0;
}

// Fills a Net from a dict of its numbers, in which "units" is a list of such dicts.
int read_net(PyObject* numbers, void* result) {
  Net& shape = *static_cast<Net*>(result);
#define READ_NET(name) &&read_field(numbers, #name, &shape.name)
  if (!(true NET_FIELDS(READ_NET))) return 0;
  PyObject* units = PyDict_GetItemString(numbers, "units");
  if (!units || !PyList_Check(units) || PyList_Size(units) < 1 || PyList_Size(units) > MOST_UNITS) {
    PyErr_Format(PyExc_ValueError, "the layout needs a list of 1 to %d units", MOST_UNITS);
    return 0;
  }
  shape.depth = int(PyList_Size(units));
  for (int index = 0; index < shape.depth; index++) {
#define READ_UNIT(name) &&read_field(PyList_GetItem(units, index), #name, &shape.units[index].name)
    if (!(true UNIT_FIELDS(READ_UNIT))) return 0;
  }
  return 1;
}

const Kernels* find(const char* name) {
  for (const Path& path : PATHS) {
    if (path.usable && !strcmp(path.name, name)) return path.kernels;
  }
  PyErr_Format(PyExc_ValueError, "no %s kernels for this processor", name);
  return nullptr;
}

PyObject* paths(PyObject*, PyObject*) {
  PyObject* usable = PyDict_New();
  for (const Path& path : PATHS) {
    if (usable && PyDict_SetItemString(usable, path.name, path.usable ? Py_True : Py_False)) Py_CLEAR(usable);
  }
  return usable;
}

PyObject* workspace_floats(PyObject*, PyObject* args) {
  const char* name;
  Shape shape;
  if (!PyArg_ParseTuple(args, "sO&", &name, read_shape, &shape)) return nullptr;
  const Kernels* kernels = find(name);
  return kernels ? PyLong_FromSize_t(kernels->workspace_floats(shape)) : nullptr;
}

int address(PyObject* number, void* result) {
  void* pointer = PyLong_AsVoidPtr(number);
  memcpy(result, &pointer, sizeof pointer);
  return !PyErr_Occurred();
}

template <class AnyCall> PyObject* run_kernel(void (*kernel)(const AnyCall&), const AnyCall& call) {
  Py_BEGIN_ALLOW_THREADS
  // CuPy always compiles with subnormals flushed to zero, so they are flushed here while the call lasts.
  uint64_t mode = float_mode();
  set_float_mode(NEAREST_AND_FLUSH);
  kernel(call);
  set_float_mode(mode);
  Py_END_ALLOW_THREADS
  return Py_BuildValue("");
}

// Trains if there are rates, and otherwise predicts.
PyObject* run(PyObject*, PyObject* args) {
  const char* name;
  Call c;
  if (!PyArg_ParseTuple(args, "sO&O&O&O&O&O&iiO&O&O&O&", &name, read_shape, &c.shape, address, &c.workspace, address,
                        &c.weights, address, &c.images, address, &c.labels, address, &c.order, &c.count, &c.batch,
                        address, &c.rates, address, &c.losses, address, &c.guesses, address, &c.stop)) {
    return nullptr;
  }
  const Kernels* kernels = find(name);
  if (!kernels) return nullptr;
  return run_kernel(c.rates ? kernels->train : kernels->predict, c);
}

PyObject* unit_workspace_floats(PyObject*, PyObject* args) {
  const char* name;
  Net shape;
  int threads;
  if (!PyArg_ParseTuple(args, "sO&i", &name, read_net, &shape, &threads)) return nullptr;
  const Kernels* kernels = find(name);
  return kernels ? PyLong_FromSize_t(kernels->unit_workspace_floats(shape, threads)) : nullptr;
}

PyObject* run_units(PyObject*, PyObject* args) {
  const char* name;
  UnitCall c;
  if (!PyArg_ParseTuple(args, "sO&iO&O&O&O&O&O&iiLO&O&fO&O&O&", &name, read_net, &c.shape, &c.threads, address,
                        &c.workspace, address, &c.weights, address, &c.images, address, &c.labels, address, &c.order,
                        address, &c.moves, &c.count, &c.batch, &c.steps_taken, address, &c.rates, address,
                        &c.log_shares, &c.smoothing, address, &c.losses, address, &c.guesses, address, &c.stop)) {
    return nullptr;
  }
  const Kernels* kernels = find(name);
  return kernels ? run_kernel(kernels->run_units, c) : nullptr;
}

PyMethodDef METHODS[] = {
    {"paths", paths, METH_NOARGS, "Each instruction set, fastest first, and whether this processor has it."},
    {"workspace_floats", workspace_floats, METH_VARARGS, "The size of a layout's workspace."},
    {"run", run, METH_VARARGS, "Train or predict, with the fields of Call in interface.h."},
    {"unit_workspace_floats", unit_workspace_floats, METH_VARARGS, "The size of the units' workspace."},
    {"run_units", run_units, METH_VARARGS, "Train or predict, with the fields of UnitCall in interface.h."},
    {nullptr, nullptr, 0, nullptr},
};
PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_kernels", nullptr, 0, METHODS, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__kernels() { return PyModule_Create(&MODULE); }
