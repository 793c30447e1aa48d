/* The Python module diachro_fast.readers._scanner. */
#define Py_LIMITED_API 0x030E0000
#include <Python.h>
#include <stdlib.h>

#include "scanner.h"

static const char *const STATUS_NAMES[] = {
    [SCAN_OK] = "ok",
    [SCAN_TRUNCATED] = "truncated",
    [SCAN_MALFORMED] = "malformed",
    [SCAN_TOO_DEEP] = "too_deep",
    [SCAN_ENTITIES] = "entities",
};

static PyObject *scan_xml(PyObject *Py_UNUSED(module), PyObject *xml_bytes) {
    char *xml;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(xml_bytes, &xml, &size) < 0) return NULL;
    char *text = malloc((size_t)size + 1);
    if (!text) return PyErr_NoMemory();
    ScanResult result;
    Py_BEGIN_ALLOW_THREADS
    result = scan_ocr_xml(xml, (size_t)size, text);
    Py_END_ALLOW_THREADS
    PyObject *tuple = Py_BuildValue("sy#n", STATUS_NAMES[result.status], text,
                                    (Py_ssize_t)result.text_length, (Py_ssize_t)result.stop_offset);
    free(text);
    return tuple;
}

static PyMethodDef METHODS[] = {
    {"scan", scan_xml, METH_O, "Return (status, text, stop offset) for ALTO, ABBYY or DjVu XML."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_scanner", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__scanner(void) { return PyModuleDef_Init(&MODULE); }
