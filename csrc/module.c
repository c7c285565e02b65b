/* The Python binding; fastvision/image/_native.pyi documents it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "arena.h"
#include "cut.h"
#include "file.h"
#include "loops.h"
#include "schedule.h"
#include "stage.h"
#include "turns.h"

static PyThreadState *release_gil(void) {
    PyThreadState *thread = PyEval_SaveThread();
    end_turn();
    return thread;
}

static void take_gil(PyThreadState *thread) {
    await_turn();
    PyEval_RestoreThread(thread);
}

/* Files and indexes arrive as `bytes` ("y#"), which no other thread can change while the GIL is released. */
static span span_of(const char *data, Py_ssize_t size) { return (span){(const uint8_t *)data, (size_t)size}; }

static PyObject *bytes_or_none(span value) {
    return value.data ? PyBytes_FromStringAndSize((const char *)value.data, (Py_ssize_t)value.size) : Py_NewRef(Py_None);
}

static PyObject *take_bytes(span allocated) {
    PyObject *result = bytes_or_none(allocated);
    free((void *)allocated.data);
    return result;
}

static PyObject *py_probe(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *data;
    Py_ssize_t size;
    jpeg_header header;
    if (!PyArg_ParseTuple(args, "y#", &data, &size)) return NULL;
    if (!parse_header(span_of(data, size), &header)) Py_RETURN_NONE;
    if (!header.cuttable && !header.progressive)
        return Py_BuildValue("(ii)OO", header.width, header.height, Py_None, Py_False);
    return Py_BuildValue("(ii)(iiiy#)O", header.width, header.height, header.blocks_in_mcu, header.luma_across,
                         header.luma_down, header.quantisers, (Py_ssize_t)sizeof header.quantisers,
                         header.progressive ? Py_True : Py_False);
}

static PyObject *py_build_index(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *data;
    Py_ssize_t size;
    jpeg_header header;
    span index = {NULL, 0};
    if (!PyArg_ParseTuple(args, "y#", &data, &size)) return NULL;
    PyThreadState *thread = release_gil();
    if (parse_header(span_of(data, size), &header)) index = build_index(&header);
    take_gil(thread);
    return take_bytes(index);
}

static PyObject *py_read_file(PyObject *Py_UNUSED(module), PyObject *name) {
    PyObject *encoded;
    if (!PyUnicode_FSConverter(name, &encoded)) return NULL;
    const char *path = PyBytes_AsString(encoded);
    span content;
    PyThreadState *thread = release_gil();
    content = read_file(path);
    take_gil(thread);
    PyObject *result = content.data ? take_bytes(content) : PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, name);
    Py_DECREF(encoded);
    return result;
}

static PyObject *py_read_range(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    long long offset;
    Py_ssize_t size, count;
    if (!PyArg_ParseTuple(args, "yLn", &path, &offset, &size)) return NULL;
    PyObject *content = PyBytes_FromStringAndSize(NULL, size);
    if (!content) return NULL;
    char *data = PyBytes_AsString(content);
    PyThreadState *thread = release_gil();
    count = read_range(path, offset, (uint8_t *)data, (size_t)size);
    take_gil(thread);
    if (count == size) return content;
    PyObject *result = count < 0 ? PyErr_SetFromErrnoWithFilename(PyExc_OSError, path) : PyBytes_FromStringAndSize(data, count);
    Py_DECREF(content);
    return result;
}

/* Consumes `view`. The arena stays valid while the GIL is held, as the caller's arguments keep its owner alive. */
static bool open_arena(Py_buffer *view, Py_ssize_t key_size, arena *opened) {
    *opened = (arena){view->buf, (size_t)view->len};
    PyBuffer_Release(view);
    if (opened->size >= ARENA_MIN_SIZE && (uintptr_t)opened->memory % 8 == 0 && key_size == ARENA_KEY_SIZE) return true;
    PyErr_Format(PyExc_ValueError, "an arena needs %d aligned bytes or more, and keys of %d bytes", ARENA_MIN_SIZE,
                 ARENA_KEY_SIZE);
    return false;
}

static PyObject *py_arena_find(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer view;
    const char *key;
    Py_ssize_t key_size;
    arena table;
    if (!PyArg_ParseTuple(args, "w*y#", &view, &key, &key_size) || !open_arena(&view, key_size, &table)) return NULL;
    return bytes_or_none(arena_find(table, (const uint8_t *)key));
}

static PyObject *py_arena_add(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer view;
    const char *key, *value;
    Py_ssize_t key_size, value_size;
    arena table;
    if (!PyArg_ParseTuple(args, "w*y#y#", &view, &key, &key_size, &value, &value_size) ||
        !open_arena(&view, key_size, &table))
        return NULL;
    return PyBool_FromLong(arena_add(table, (const uint8_t *)key, span_of(value, value_size)));
}

static PyObject *py_arena_used(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer view;
    arena table;
    if (!PyArg_ParseTuple(args, "w*", &view) || !open_arena(&view, ARENA_KEY_SIZE, &table)) return NULL;
    return PyLong_FromSize_t(arena_used(table));
}

static bool lies_within(const Py_buffer *memory, long long at, long long size) {
    if (at >= 0 && at % ALIGNMENT == 0 && (uintptr_t)memory->buf % ALIGNMENT == 0 && size >= 0 && size <= memory->len - at)
        return true;
    PyErr_Format(PyExc_ValueError, "%lld bytes at %lld are not an aligned part of %zd", size, at, memory->len);
    return false;
}

static PyObject *py_stage_jpeg(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer memory;
    long long at;
    const char *data, *index;
    Py_ssize_t size, index_size;
    PyObject *result = NULL;
    if (!PyArg_ParseTuple(args, "w*Ly#y#", &memory, &at, &data, &size, &index, &index_size)) return NULL;
    if (lies_within(&memory, at, STAGING_OVERHEAD + size + index_size)) {
        /* Taking the GIL back can cost more than copying a usual file. */
        PyThreadState *thread = size > 1 << 20 ? release_gil() : NULL;
        staging done = stage_jpeg(span_of(data, size), span_of(index, index_size), (uint8_t *)memory.buf + at);
        if (thread) take_gil(thread);
        result = done.size ? Py_BuildValue("LLL", done.size, done.file_at, done.found_size) : Py_NewRef(Py_None);
    }
    PyBuffer_Release(&memory);
    return result;
}

static PyObject *py_measure(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer memory;
    sample one = {0};
    needs total;
    PyObject *result = NULL;
    if (!PyArg_ParseTuple(args, "w*LLL", &memory, &one.start, &one.nodes_at, &one.end)) return NULL;
    if (lies_within(&memory, one.start, one.end - one.start))
        result = measure(memory.buf, &one, &total) ? Py_BuildValue("LL", total.tasks, total.work_bytes) : PyErr_NoMemory();
    PyBuffer_Release(&memory);
    return result;
}

static PyObject *py_schedule(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer memory;
    const char *samples;
    Py_ssize_t size;
    places where;
    PyObject *result = NULL;
    if (!PyArg_ParseTuple(args, "w*y#LLLLL", &memory, &samples, &size, &where.table_at, &where.tasks, &where.flags_at,
                          &where.found_at, &where.work_at))
        return NULL;
    if (lies_within(&memory, where.table_at, where.tasks * TASK_BYTES)) {
        span launches = schedule(memory.buf, (const sample *)samples, (size_t)size / sizeof(sample), &where);
        result = launches.data ? take_bytes(launches) : PyErr_NoMemory();
    }
    PyBuffer_Release(&memory);
    return result;
}

static PyObject *py_run_as_loops(PyObject *Py_UNUSED(module), PyObject *args) {
    int kernel, blocks;
    const char *argument;
    Py_ssize_t size;
    launch on;
    bool stayed_within;
    if (!PyArg_ParseTuple(args, "iiy#", &kernel, &blocks, &argument, &size)) return NULL;
    if (size != sizeof on) return PyErr_Format(PyExc_ValueError, "a kernel's argument has %zu bytes", sizeof on);
    memcpy(&on, argument, sizeof on);
    PyThreadState *thread = release_gil();
    stayed_within = run_as_loops(kernel, blocks, &on);
    take_gil(thread);
    return stayed_within ? Py_NewRef(Py_None) : PyErr_Format(PyExc_IndexError, "kernel %d left its memory", kernel);
}

static PyMethodDef methods[] = {
    {"probe", py_probe, METH_VARARGS, NULL},
    {"build_index", py_build_index, METH_VARARGS, NULL},
    {"read_file", py_read_file, METH_O, NULL},
    {"read_range", py_read_range, METH_VARARGS, NULL},
    {"arena_find", py_arena_find, METH_VARARGS, NULL},
    {"arena_add", py_arena_add, METH_VARARGS, NULL},
    {"arena_used", py_arena_used, METH_VARARGS, NULL},
    {"stage_jpeg", py_stage_jpeg, METH_VARARGS, NULL},
    {"measure", py_measure, METH_VARARGS, NULL},
    {"schedule", py_schedule, METH_VARARGS, NULL},
    {"run_as_loops", py_run_as_loops, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static int add_constants(PyObject *module) {
    PyObject *addresses = Py_BuildValue("{snsnsn}", "fastvision_cut", (Py_ssize_t)cut, "fastvision_release_gil",
                                        (Py_ssize_t)release_gil, "fastvision_take_gil", (Py_ssize_t)take_gil);
    int status = PyModule_AddObjectRef(module, "KERNEL_SYMBOLS", addresses);
    Py_XDECREF(addresses);
    if (status || PyModule_AddIntMacro(module, STAGING_OVERHEAD) || PyModule_AddIntMacro(module, TASK_BYTES)) return -1;
    return PyModule_AddIntConstant(module, "NODE_BYTES", sizeof(node));
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_constants}, {0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
