// The Python module. It is private: cpu.py owns the buffers and passes their addresses.
#include <Python.h>

#include "interface.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#error "depthlaw's CPU engine builds on x86-64 and 64-bit Arm"
#endif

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
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
constexpr uint64_t NEAREST_AND_FLUSH = 0x9fc0;
#else
const Path PATHS[] = {{"neon", &NEON, true}};
uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
constexpr uint64_t NEAREST_AND_FLUSH = 1 << 24;
#endif

const Kernels* find(const char* name, const char* numbers, Py_ssize_t size, Shape* shape) {
  for (const Path& path : PATHS) {
    if (path.usable && !strcmp(path.name, name) && size == sizeof *shape) {
      memcpy(shape, numbers, size);
      return path.kernels;
    }
  }
  PyErr_Format(PyExc_ValueError, "no %s kernels for this processor and layout", name);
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
  const char *name, *numbers;
  Py_ssize_t size;
  Shape shape;
  if (!PyArg_ParseTuple(args, "sy#", &name, &numbers, &size)) return nullptr;
  const Kernels* kernels = find(name, numbers, size, &shape);
  return kernels ? PyLong_FromSize_t(kernels->workspace_floats(shape)) : nullptr;
}

int address(PyObject* number, void* result) {
  void* pointer = PyLong_AsVoidPtr(number);
  memcpy(result, &pointer, sizeof pointer);
  return !PyErr_Occurred();
}

// Trains if there are rates, and otherwise predicts.
PyObject* run(PyObject*, PyObject* args) {
  const char *name, *numbers;
  Py_ssize_t size;
  Call c;
  if (!PyArg_ParseTuple(args, "sy#O&O&O&O&O&iiO&O&O&O&", &name, &numbers, &size, address, &c.workspace, address,
                        &c.weights, address, &c.images, address, &c.labels, address, &c.order, &c.count, &c.batch,
                        address, &c.rates, address, &c.losses, address, &c.guesses, address, &c.stop)) {
    return nullptr;
  }
  const Kernels* kernels = find(name, numbers, size, &c.shape);
  if (!kernels) return nullptr;
  Py_BEGIN_ALLOW_THREADS
  // CuPy always compiles with subnormals flushed to zero, so they are flushed here while the call lasts.
  uint64_t mode = float_mode();
  set_float_mode(NEAREST_AND_FLUSH);
  (c.rates ? kernels->train : kernels->predict)(c);
  set_float_mode(mode);
  Py_END_ALLOW_THREADS
  return Py_BuildValue("");
}

PyMethodDef METHODS[] = {
    {"paths", paths, METH_NOARGS, "Each instruction set, fastest first, and whether this processor has it."},
    {"workspace_floats", workspace_floats, METH_VARARGS, "The size of a layout's workspace."},
    {"run", run, METH_VARARGS, "Train or predict, with the fields of Call in interface.h."},
    {nullptr, nullptr, 0, nullptr},
};
PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, METHODS, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&MODULE); }
